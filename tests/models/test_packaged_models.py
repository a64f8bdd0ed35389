"""Models from other exporters agree with onnxruntime, each at several shapes on one Session."""

from pathlib import Path

import numpy as np
import pytest

import packaged
import roost
from support import reference_session, relative_error

LETTERS = {
    "H": "#...# #...# #...# ##### #...# #...# #...#",
    "O": ".###. #...# #...# #...# #...# #...# .###.",
    "R": "####. #...# #...# ####. #.#.. #..#. #...#",
    "S": ".#### #.... #.... .###. ....# ....# ####.",
    "T": "##### ..#.. ..#.. ..#.. ..#.. ..#.. ..#..",
}


@pytest.fixture
def load(pytestconfig, device):
    """From a name to a function that runs that model, and checks and returns the result."""
    prepared = pytestconfig.getoption("--models")
    folder = Path(prepared) if prepared else pytestconfig.cache.mkdir("packaged_models")
    if not prepared:
        packaged.download(folder)

    def load(name):
        path = folder / f"{name}.onnx"
        if not path.exists():
            pytest.skip(f"{folder} has no {path.name}")
        session, reference = roost.Session(path, device), reference_session(path)

        def run(**feed):
            results = session.run(feed)
            answers = reference.run(None, {key: np.asarray(value) for key, value in feed.items()})
            for result, answer in zip(results, answers, strict=True):
                assert relative_error(result, answer) < 1e-4
            return results

        return run

    return load


def vowel(rate, pitch):
    """Half a second of harmonics, shaped by the formants of an "ah"."""
    time = np.arange(rate // 2) / rate
    harmonics = np.arange(pitch, 3000, pitch)[:, None]
    gains = sum(1 / (1 + ((harmonics - formant) / 90) ** 2) for formant in (700, 1200, 2600))
    return (gains * np.sin(2 * np.pi * harmonics * time * (1 + time / 5))).sum(0) / 10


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
