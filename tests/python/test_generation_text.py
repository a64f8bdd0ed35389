"""Text in and out of a LanguageModel: templates, stop strings, the hub and `roost chat`."""

import io
import json
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import roost
from generation_support import END, write_chat_model
from roost._cli import main

tokenizers = pytest.importorskip("tokenizers")
pytest.importorskip("jinja2")

HELLO = [{"role": "user", "content": "Héllo"}]


@pytest.fixture
def tokenizer(tmp_path):
    write_chat_model(tmp_path)
    return tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))


@pytest.fixture
def model(tmp_path, tokenizer):
    return roost.LanguageModel(tmp_path, "cpu", max_streams=2)


def expected(model, tokenizer, text, count):
    ids = tokenizer.encode(text).ids
    return tokenizer.decode(list(model.generate(ids, max_tokens=count, stop_tokens=[END])))


def test_chat_is_the_text_of_the_tokens_after_the_template(model, tokenizer):
    answer = model.chat(HELLO, max_tokens=60)
    prompt = "user: Héllo\nassistant:"
    assert "".join(answer) == expected(model, tokenizer, prompt, 60)
    assert answer.prompt_tokens == len(prompt.encode())
    assert (answer.completion_tokens, answer.finish_reason) == (60, "length")


def test_the_tokenizers_end_token_stops_it(tmp_path, model, tokenizer):
    [token] = model.generate(tokenizer.encode("a").ids, max_tokens=1)
    settings = {"eos_token": tokenizer.id_to_token(token)}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    answer = model.complete("a")
    assert (list(answer), answer.finish_reason) == ([], "stop")


def test_a_stop_string_ends_the_text_before_any_of_it_is_shown(model, tokenizer):
    text = expected(model, tokenizer, "Once", 80)
    start = next(at for at in range(10, 60) if text[at : at + 3].isascii())
    stop = text[start : start + 3]
    answer = model.complete("Once", stop=["never", stop], max_tokens=80)
    assert ("".join(answer), answer.finish_reason) == (text[: text.index(stop)], "stop")
    # What only starts like one is held back, and then comes.
    for almost in (stop + "never", text[-2:] + "never"):
        assert "".join(model.complete("Once", stop=almost, max_tokens=80)) == text


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ ''.__class__.__mro__[1].__subclasses__() }}", "unsafe"),
        ("{{ messages.pop() }}", "unsafe"),
        ("{% include 'tokenizer.json' %}", "no loader"),
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("{% for %}", "malformed"),
        (None, "no chat template"),
    ],
)
def test_templates_are_sandboxed(tmp_path, template, message):
    write_chat_model(tmp_path, template)
    with pytest.raises(roost.Error, match=message):
        roost.LanguageModel(tmp_path, "cpu", max_streams=1).chat(HELLO)


def test_a_template_file_has_what_transformers_gives_it(tmp_path, model):
    template = "{% generation %}{{ messages | tojson }}{% endgeneration %}{{ eos_token + mood }}"
    (tmp_path / "chat_template.jinja").write_text(template)
    messages = [{"role": "user", "content": "{{ é<"}]
    answer = model.chat(messages, template_variables={"mood": "calm"}, max_tokens=1)
    assert answer.prompt_tokens == len(json.dumps(messages, ensure_ascii=False).encode()) + 1 + 4


def test_bad_text_is_refused(tmp_path, model):
    for messages in ("hello", [], ["hello"], [{"content": "hello"}]):
        with pytest.raises(roost.Error, match="messages are a list"):
            model.chat(messages)
    for stop in ([""], [1], 1):
        with pytest.raises(roost.Error, match="stop is a string"):
            model.chat(HELLO, stop=stop)
    with pytest.raises(roost.Error, match="not Unicode"):
        model.complete("\ud800")
    (tmp_path / "tokenizer.json").unlink()
    with pytest.raises(roost.Error, match=r"cannot read .*tokenizer\.json"):
        roost.LanguageModel(tmp_path, "cpu").chat(HELLO)


def test_ids_need_no_tokenizer_and_text_says_how_to_get_one(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    assert len(list(model.generate([1], max_tokens=2))) == 2
    with pytest.raises(roost.Error, match=r"tokenizers is not installed; get it with: pip install"):
        model.chat(HELLO)


@pytest.mark.parametrize("path", ["int4", "int4/", "int4/model.onnx"])
def test_a_folder_on_the_hub_comes_from_one_commit(tmp_path, monkeypatch, path):
    write_chat_model(tmp_path / "remote/int4")
    revisions = []

    def download(repo, file, revision):
        revisions.append(revision)
        local = tmp_path / "cache/snapshots/c0ffee" / file
        local.parent.mkdir(parents=True, exist_ok=True)
        return shutil.copyfile(tmp_path / "remote" / file, local)

    errors = SimpleNamespace(EntryNotFoundError=FileNotFoundError)
    client = SimpleNamespace(hf_hub_download=download, errors=errors)
    monkeypatch.setitem(sys.modules, "huggingface_hub", client)
    model = roost.LanguageModel(f"hf://owner/repo@v1/{path}", "cpu", max_streams=1)
    assert "".join(model.chat(HELLO, max_tokens=9))
    assert revisions[0] == "v1" and set(revisions[1:]) == {"c0ffee"}
    with pytest.raises(roost.Error, match=r"cannot find genai_config\.json"):
        roost.LanguageModel("hf://owner/repo", "cpu")


def test_roost_chat_keeps_the_conversation(tmp_path, model, monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", io.StringIO("One\n\nTwo\n"))
    assert main(["chat", str(tmp_path), "--device=cpu", "--system=Hi", "--max-tokens=9"]) == 0
    messages = [{"role": "system", "content": "Hi"}]
    for question in ("One", "Two"):
        messages.append({"role": "user", "content": question})
        answer = "".join(model.chat(messages, max_tokens=9))
        messages.append({"role": "assistant", "content": answer})
    printed = capsys.readouterr()
    assert printed.out == "".join(f"{each['content']}\n" for each in messages[2::2])
    assert printed.err.count("tokens a second") == 2


def test_roost_chat_names_a_folder_that_is_no_model(capsys):
    assert main(["chat", str(Path(__file__).parent), "Hello"]) == 1
    assert "is not a language model" in capsys.readouterr().err
