"""Sentences for a Piper voice to say, and what Whisper takes in when it hears them."""

import json
from pathlib import Path

import numpy as np

import trained
from support import reference_session

PHONEMES = {
    "Good morning.": "ɡˈʊd mˈɔːɹnɪŋ.",  # noqa: RUF001
    "The birds fly home in the evening.": "ðə bˈɜːdz flˈaɪ hˈoʊm ɪn ðɪ ˈiːvnɪŋ.",  # noqa: RUF001
}
PIPER_RATE, WHISPER_RATE = 22050, 16000


def piper_feed(text, folder=None):
    """With both noise scales at zero, so that the sound is always the same."""
    voice = json.loads(Path(trained.path("piper/voice.json", folder)).read_bytes())
    symbols = "_".join(f"^{PHONEMES[text]}$")
    ids = np.int64([[code for symbol in symbols for code in voice["phoneme_id_map"][symbol]]])
    return {"input": ids, "input_lengths": np.int64([ids.size]), "scales": np.float32([0, 1, 0])}


def mel_filters(bands, bins):
    """Triangles of equal area on Slaney's scale, which is linear up to 1 kHz, or 15 mels."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(WHISPER_RATE / 2000) / step, bands + 2)
    edges = np.where(mels < 15, mels / 15, np.exp((mels - 15) * step)) * 1000
    hertz = np.linspace(0, WHISPER_RATE / 2, bins)
    corners = np.lib.stride_tricks.sliding_window_view(edges, 3)
    return np.array([np.interp(hertz, three, [0, 2 / np.ptp(three), 0]) for three in corners])


def resampled(sound):
    """From Piper's rate to Whisper's."""
    length = len(sound) * WHISPER_RATE // PIPER_RATE
    return np.fft.irfft(np.fft.rfft(sound), length)


def log_mel(sound):
    """Whisper's 80 bands by 3,000 frames, from a sound at Piper's rate."""
    samples = resampled(sound)
    padded = np.pad(samples, (200, 30 * WHISPER_RATE + 199 - len(samples)))
    frames = np.lib.stride_tricks.sliding_window_view(padded, 400)[::160]
    power = np.abs(np.fft.rfft(frames * np.hanning(401)[:-1])) ** 2
    levels = np.log10(np.maximum(mel_filters(80, 201) @ power.T, 1e-10))
    return (np.maximum(levels, levels.max() - 8) + 4) / 4


def whisper_features():
    """One row for each sentence, as onnxruntime speaks it."""
    voice = reference_session(trained.load("piper").SerializeToString())
    return np.float32([log_mel(voice.run(None, piper_feed(text))[0].ravel()) for text in PHONEMES])
