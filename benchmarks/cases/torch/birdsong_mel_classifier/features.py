import math

import torch


def mel_bank(n_fft, n_mels, rate):
    top = 2595 * math.log10(1 + rate / 2 / 700)
    hz = 700 * (10 ** (torch.linspace(0, top, n_mels + 2) / 2595) - 1)
    bank = torch.zeros(n_fft // 2 + 1, n_mels)
    for m in range(n_mels):
        for k in range(n_fft // 2 + 1):
            f = k * rate / n_fft
            if hz[m] < f <= hz[m + 1]:
                bank[k, m] = (f - hz[m]) / (hz[m + 1] - hz[m])
            elif hz[m + 1] < f < hz[m + 2]:
                bank[k, m] = (hz[m + 2] - f) / (hz[m + 2] - hz[m + 1])
    return bank


def log_mel(wave, n_fft, n_mels, rate):
    frames = wave.unfold(1, n_fft, n_fft // 2) * torch.hann_window(n_fft)
    power = torch.fft.rfft(frames).abs() ** 2
    return torch.log1p(power @ mel_bank(n_fft, n_mels, rate))
