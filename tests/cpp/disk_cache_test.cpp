#include "backends/gpu/disk_cache.h"

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "support.h"

namespace roost::test {
namespace {

namespace fs = std::filesystem;
using gpu::read_cached;
using gpu::write_cached;

constexpr std::int64_t kShardBytes = gpu::kDiskCacheBytes / 256;

class DiskCache : public ::testing::Test {
 protected:
  void SetUp() override {
    std::string pattern = fs::temp_directory_path() / "roost-cache-XXXXXX";
    base_ = mkdtemp(pattern.data());
    if (const char* before = std::getenv("XDG_CACHE_HOME")) before_ = before;
    setenv("XDG_CACHE_HOME", base_.c_str(), 1);
  }
  void TearDown() override {
    setenv("XDG_CACHE_HOME", before_.c_str(), 1);
    fs::remove_all(base_);
  }

  fs::path folder() const { return base_ / "roost"; }
  /// Every name in these tests starts with "aa".
  fs::path shard() const { return folder() / "aa"; }
  std::vector<fs::path> files() const { return {fs::directory_iterator(shard()), {}}; }

  void age_files() const {
    for (const fs::path& file : files()) {
      fs::last_write_time(file, fs::last_write_time(file) - std::chrono::hours(1));
    }
  }

 private:
  fs::path base_;
  std::string before_;
};

pid_t start_process(const std::function<bool()>& succeeds) {
  const pid_t child = fork();
  if (child == 0) _exit(succeeds() ? 0 : 1);
  return child;
}

int status_of(pid_t child) {
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

// Past 1000 bytes a write fails as on a full disk, and the process gets this handling of SIGXFSZ.
pid_t write_too_much(void (*handler)(int)) {
  return start_process([&] {
    const rlimit limit{1000, 1000};
    setrlimit(RLIMIT_FSIZE, &limit);
    std::signal(SIGXFSZ, handler);
    write_cached("aa", std::string(5000, 'x'));
    return true;
  });
}

TEST_F(DiskCache, RacingProcessesReadWholeEntries) {
  write_cached("aa", std::string(50'000, 'a'));
  std::vector<pid_t> racers;
  for (const char letter : std::string_view("abcd")) {
    racers.push_back(start_process([&] {
      for (int turn = 0; turn < 50; ++turn) {
        write_cached("aa", std::string(50'000, letter));
        const std::string entry = read_cached("aa").value_or("?");
        if (entry != std::string(50'000, entry.front())) return false;
      }
      return true;
    }));
  }
  for (const pid_t racer : racers) EXPECT_EQ(status_of(racer), 0);
  EXPECT_THAT(files(), ElementsAre(shard() / "aa"));
}

TEST_F(DiskCache, AKilledWriterSpoilsNothingAndItsDraftIsRemovedWhenStale) {
  write_cached("aa", "old");
  EXPECT_EQ(WTERMSIG(status_of(write_too_much([](int) { raise(SIGKILL); }))), SIGKILL);
  EXPECT_EQ(read_cached("aa"), "old");
  write_cached("aa", "new");
  EXPECT_EQ(files().size(), 2);
  age_files();
  write_cached("aa", "newer");
  EXPECT_THAT(files(), ElementsAre(shard() / "aa"));
}

TEST_F(DiskCache, AWriteThatRunsOutOfSpaceLeavesNothingBehind) {
  write_cached("aa", "old");
  EXPECT_EQ(status_of(write_too_much(SIG_IGN)), 0);
  EXPECT_EQ(read_cached("aa"), "old");
  EXPECT_THAT(files(), ElementsAre(shard() / "aa"));
}

TEST_F(DiskCache, AReadOnlyCacheIsStillRead) {
  write_cached("aa", "old");
  const pid_t reader = start_process([&] {
    // Permissions do not bind root.
    constexpr uid_t kNobody = 65534;
    if (geteuid() == 0) {
      for (const fs::path& path : {folder().parent_path(), folder(), shard(), shard() / "aa"}) {
        if (chown(path.c_str(), kNobody, kNobody) != 0) return false;
      }
      if (setuid(kNobody) != 0) return false;
    }
    fs::permissions(shard(), fs::perms::owner_write, fs::perm_options::remove);
    write_cached("aa", "new");
    return read_cached("aa") == "old";
  });
  EXPECT_EQ(status_of(reader), 0);
  fs::permissions(shard(), fs::perms::owner_all);
}

TEST_F(DiskCache, ACorruptEntryIsAMissAndIsReplaced) {
  const fs::path file = shard() / "aa";
  const std::vector<std::function<void()>> damages = {
      [&] { fs::resize_file(file, 0); },
      [&] { fs::resize_file(file, fs::file_size(file) - 1); },
      [&] { fs::resize_file(file, 2 * kShardBytes); },
      [&] { std::fstream(file).seekp(-1, std::ios::end) << '?'; },
      [&] {
        write_cached("aa-other", "content");
        fs::rename(shard() / "aa-other", file);
      },
  };
  for (const auto& damage : damages) {
    write_cached("aa", "content");
    EXPECT_EQ(read_cached("aa"), "content");
    damage();
    EXPECT_EQ(read_cached("aa"), std::nullopt);
  }
}

TEST_F(DiskCache, ItIsPrivateOrUnused) {
  write_cached("aa", "content");
  for (const fs::path& path : {folder(), shard(), shard() / "aa"}) {
    EXPECT_EQ(fs::status(path).permissions() & ~fs::perms::owner_all, fs::perms::none) << path;
  }
  fs::permissions(folder(), fs::perms::others_write, fs::perm_options::add);
  EXPECT_EQ(read_cached("aa"), std::nullopt);
  write_cached("aa-more", "content");
  EXPECT_EQ(files().size(), 1);
}

TEST_F(DiskCache, TheLeastRecentlyUsedEntryMakesRoom) {
  const std::string third(kShardBytes / 3 - 100, 'x');
  for (const char* name : {"aa1", "aa2", "aa3"}) {
    write_cached(name, third);
    age_files();
  }
  EXPECT_TRUE(read_cached("aa1"));
  write_cached("aa4", third);
  write_cached("aa5", std::string(kShardBytes, 'x'));
  EXPECT_THAT(files(),
              ::testing::UnorderedElementsAre(shard() / "aa1", shard() / "aa3", shard() / "aa4"));
}

TEST_F(DiskCache, TinyEntriesAreBoundedInNumber) {
  for (int index = 0; index < 300; ++index) write_cached("aa" + std::to_string(index), "1");
  EXPECT_EQ(files().size(), 256);
}

}  // namespace
}  // namespace roost::test
