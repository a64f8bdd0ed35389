"""Models from other exporters agree with onnxruntime, each at several shapes on one Session."""

from pathlib import Path

import numpy as np
import pytest

import packaged
import roost
from cpu import open_peer, open_roost
from recurrent import detect_voice, vowel
from support import counting, reference_session, relative_error

LETTERS = {
    "H": "#...# #...# #...# ##### #...# #...# #...#",
    "O": ".###. #...# #...# #...# #...# #...# .###.",
    "R": "####. #...# #...# ####. #.#.. #..#. #...#",
    "S": ".#### #.... #.... .###. ....# ....# ####.",
    "T": "##### ..#.. ..#.. ..#.. ..#.. ..#.. ..#..",
}


@pytest.fixture
def find(pytestconfig):
    """From a model's name to its file."""
    prepared = pytestconfig.getoption("--models")
    folder = Path(prepared) if prepared else pytestconfig.cache.mkdir("packaged_models")
    if not prepared:
        packaged.download(folder)

    def find(name):
        path = folder / f"{name}.onnx"
        if not path.exists():
            pytest.skip(f"{folder} has no {path.name}")
        return path

    return find


@pytest.fixture
def load(find, device):
    """From a name to a function that runs that model, and checks and returns the result."""

    def load(name):
        path = find(name)
        session, reference = roost.Session(path, device), reference_session(path)

        def run(**feed):
            results = session.run(feed)
            answers = reference.run(None, {key: np.asarray(value) for key, value in feed.items()})
            for result, answer in zip(results, answers, strict=True):
                assert relative_error(result, answer) < 1e-4
            return results

        return run

    return load


def page(word, height, width):
    """The word in black on white, as three channels from -1 to 1."""
    rows = zip(*(LETTERS[letter].split() for letter in word), strict=True)
    ink = np.array([[cell == "#" for cell in ".".join(row)] for row in rows])
    ink = ink.repeat(4, 0).repeat(4, 1)
    image = np.ones((3, height, width), np.float32)
    image[:, 10 : 10 + ink.shape[0], 12 : 12 + ink.shape[1]] -= 2 * ink
    return image


def test_voice_detection_with_its_state_fed_back(load):
    run = load("vad")
    for rate, chunk, pitches in [(16000, 576, [120]), (16000, 576, [110, 220]), (8000, 288, [150])]:
        sound = np.float32([vowel(rate, pitch) for pitch in pitches])
        state = np.zeros((2, len(pitches), 128), np.float32)
        for start in range(0, sound.shape[1] - chunk, chunk):
            _, state = run(input=sound[:, start : start + chunk], state=state, sr=np.array(rate))


def test_faster_whispers_voice_detector_on_an_hour_of_sound(find):
    ours, theirs = (detect_voice(each(find("whisper_vad"), 1)) for each in (open_roost, open_peer))
    with counting("cpu") as first:
        results = [next(ours).copy()]
    with counting("cpu") as later:
        results += [result.copy() for result in ours]
    voiced, expected = np.concatenate(results), np.concatenate(list(theirs))
    assert len(voiced) == 112_501 and expected.min() < 0.1 and expected.max() > 0.5
    np.testing.assert_allclose(voiced, expected, atol=1e-3)
    assert (first["plans_compiled"], later["plans_compiled"]) == (1, 0)
    assert first["bytes_in_use"] < 100e6 and later["bytes_in_use"] < 1e6


def test_file_types(load):
    run = load("magika")
    files = [Path(path).read_bytes() for path in (__file__, roost._core.__file__, np.__file__)]
    ends = np.int32([list(data[:1024] + data[-1024:]) for data in files])
    python, library, more_python = run(bytes=ends)[0].numpy().argmax(1)
    assert python == more_python != library
    run(bytes=ends[:1])


def test_text_detection(load):
    run = load("text_detection")
    for size in [(96, 160), (160, 224)]:
        (scores,) = run(x=page("ROOST", *size)[None])
        assert scores.numpy()[0, 0, 24, 70] > 0.5 > scores.numpy()[0, 0, -8, -8]


def test_text_recognition(load):
    run = load("text_recognition")
    run(x=page("ROOST", 48, 160)[None])
    run(x=np.stack([page("SHORT", 48, 200), page("HOT", 48, 200)]))
