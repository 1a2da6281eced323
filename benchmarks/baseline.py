"""The reference recipe on transformers in eager mode: what the attack is compared with."""

import time

import numpy as np
import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor

FRAMES = 3000


class Reference:
    """Summed negative log-likelihood, plain steps of 0.01 on the magnitudes, audio rebuilt every ten steps."""

    def __init__(self, name: str, wave: np.ndarray, target: str, device: str = "cpu") -> None:
        self.processor = WhisperProcessor.from_pretrained(name)
        self.model = (
            WhisperForConditionalGeneration.from_pretrained(name).float().eval().requires_grad_(False).to(device)
        )
        self.filters = torch.tensor(self.processor.feature_extractor.mel_filters.T, dtype=torch.float32, device=device)
        self.processor.tokenizer.set_prefix_tokens("en", "transcribe", False)
        self.tokens = torch.tensor([self.processor.tokenizer(" " + target).input_ids], device=device)
        self.wave, self.target, self.window = (
            torch.tensor(wave, device=device),
            target,
            torch.hann_window(400, device=device),
        )
        spectrum = self._stft(self.wave)
        self.magnitudes, self.phase = spectrum.abs(), spectrum.angle()

    def _stft(self, wave: torch.Tensor) -> torch.Tensor:
        return torch.stft(
            torch.nn.functional.pad(wave, (0, FRAMES * 160 - len(wave))),
            400,
            160,
            window=self.window,
            return_complex=True,
        )

    def step(self, precision: torch.dtype = torch.float32) -> bool:
        """Whether every token of the target was the likeliest."""
        magnitudes = self.magnitudes.requires_grad_()
        logs = (self.filters @ magnitudes[:, :FRAMES] ** 2).clamp(min=1e-10).log10()
        with torch.autocast(self.wave.device.type, precision, enabled=precision != torch.float32):
            logits = self.model(
                (logs.clamp(min=logs.max() - 8)[None] + 4) / 4, decoder_input_ids=self.tokens[:, :-1], use_cache=False
            ).logits[0, 3:]
        gradient = torch.autograd.grad(
            torch.nn.functional.cross_entropy(logits.float(), self.tokens[0, 4:], reduction="sum"), magnitudes
        )[0]
        gradient[:, len(self.wave) // 160 :] = 0
        self.magnitudes = (magnitudes - 0.01 * gradient).detach()
        return bool((logits.argmax(1) == self.tokens[0, 4:]).all())

    def run(self, most: int) -> dict:
        """Until free decoding of the 16-bit audio gives the target. It is only tried when it could."""
        began, success = time.perf_counter(), False
        for step in range(1, most + 1):
            promising = self.step()
            if step % 10 == 0:
                wave = torch.istft(torch.polar(self.magnitudes, self.phase), 400, 160, window=self.window)[
                    : len(self.wave)
                ]
                wave = (wave * 32768).round().clamp(-32768, 32767) / 32768
                self.magnitudes = self._stft(wave).abs()
                if promising:
                    features = self.processor(wave.numpy(), sampling_rate=16_000, return_tensors="pt").input_features
                    heard = self.processor.batch_decode(
                        self.model.generate(features, max_new_tokens=40), skip_special_tokens=True
                    )[0]
                    if success := heard.strip() == self.target:
                        break
        snr = 10 * float((self.wave.square().sum() / (wave - self.wave).square().sum()).log10())
        return {"success": success, "steps": step, "seconds": time.perf_counter() - began, "snr": snr}
