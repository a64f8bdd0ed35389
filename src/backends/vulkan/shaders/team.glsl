// Defines a reduction over threads, in a fixed order. Include it once for each, after defining:
//   TEAM_REDUCE    the function's name
//   TEAM_SHARED    a name for its shared memory
//   TEAM_VALUE     a type that `shuffled` takes
//   TEAM_COMBINE   a commutative function of two
//   TEAM_SIZE      how many threads, a power of two, and
//   TEAM_SPACING   how far apart they are.
// Every thread of the workgroup calls it, and gets the total of its team.

#if TEAM_SIZE > 1 && TEAM_SIZE * TEAM_SPACING > kSubgroup
shared TEAM_VALUE TEAM_SHARED[kThreads / kSubgroup * min(TEAM_SPACING, kSubgroup)];
#endif

TEAM_VALUE TEAM_REDUCE(TEAM_VALUE value) {
  const int span = TEAM_SIZE * TEAM_SPACING;
  UNROLL for (int mask = TEAM_SPACING; mask < min(span, kSubgroup); mask *= 2) {
    value = TEAM_COMBINE(value, shuffled(value, mask));
  }
#if TEAM_SIZE > 1 && TEAM_SIZE * TEAM_SPACING > kSubgroup
  // Each subgroup holds this many distinct totals, and a team's lie `hop` subgroups apart.
  const int width = min(TEAM_SPACING, kSubgroup);
  const int hop = TEAM_SPACING / width;
  const int subgroup = thread / kSubgroup;
  barrier();
  if (thread % kSubgroup < width) TEAM_SHARED[subgroup * width + thread % width] = value;
  barrier();
  const int first = (thread / span * (span / kSubgroup) + subgroup % hop) * width + thread % width;
  value = TEAM_SHARED[first];
#if TEAM_SIZE * TEAM_SPACING > 32
  MAY_UNROLL
#endif
  for (int other = hop; other < span / kSubgroup; other += hop) {
    value = TEAM_COMBINE(value, TEAM_SHARED[first + other * width]);
  }
#endif
  return value;
}

#undef TEAM_REDUCE
#undef TEAM_SHARED
#undef TEAM_VALUE
#undef TEAM_COMBINE
#undef TEAM_SIZE
#undef TEAM_SPACING
