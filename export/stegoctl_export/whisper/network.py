"""Whisper's graphs. They hold no weights, and depend only on the numbers of layers."""

from stegoctl_export.whisper import layers
from stegoctl_export.whisper.builder import Value, build, given, op
from stegoctl_export.whisper.layers import Backward, Layer, Memory, SelfAttention, chain, linear, residual

LOSS_SCALE = 64.0  # Keeps gradients clear of both ends of half precision's range.


def _attention_block(name: str, attention: SelfAttention, half: bool) -> Layer:
    return residual(half, linear(f"{name}.qkv"), attention, linear(f"{name}.out"))


def _encoder(attentions: list[SelfAttention], half: bool = False) -> Layer:
    """Takes 2n + 3 mel frames for n positions: the convolutions' context is part of the input."""

    def place(x: Value) -> tuple[Value, Backward]:
        rows = op("Squeeze", x, [0]).permute(1, 0) + given("places", "positions", "width")
        return rows, lambda gradient: op("Unsqueeze", gradient.permute(1, 0), [0])

    blocks = []
    for index, attention in enumerate(attentions):
        blocks += [_attention_block(f"encoder.{index}", attention, half), layers.perceptron(f"encoder.{index}", half)]
    return chain(
        *(layers.convolution("conv1", 1), layers.gelu, layers.scale(given("inside", "hidden_frames"))),
        *(layers.convolution("conv2", 2), layers.gelu, layers.scale(0.5**0.5)),
        *(place, *blocks, layers.norm),
    )


def _decoder(attentions: list[SelfAttention], memory: Memory) -> tuple[Value, Backward]:
    blocks, half = [], memory.rows.half
    for index, attention in enumerate(attentions):
        name = f"decoder.{index}"
        cross = (
            linear(f"{name}.cross.query"),
            layers.cross_attention(f"{name}.cross", memory),
            linear(f"{name}.cross.out"),
        )
        blocks += [_attention_block(name, attention, half), residual(half, *cross), layers.perceptron(name, half)]
    return chain(*blocks, layers.norm, linear("vocabulary"))(given("embedded", "tokens", "width"))


def encode(depth: int) -> bytes:
    """The exact encoder. It also gives the keys, values and outputs at the `frozen` positions."""
    attentions, frozen = [SelfAttention() for _ in range(depth)], given("frozen", "cached", integer=True)
    memory, _ = _encoder(attentions)(given("window", 1, "mels", "live_frames"))
    caches = {
        f"encoder.{index}.{part}": op("Gather", value, frozen, axis=1)
        for index, attention in enumerate(attentions)
        for part, value in attention.seen.items()
    }
    return build({"memory": memory, "frozen_memory": op("Gather", memory, frozen, axis=0), **caches})


def decode(depth: int) -> bytes:
    """Logits for some more tokens, given the keys and values of those before."""
    mask = given("mask", "tokens", "seen")
    attentions = [SelfAttention(f"past.{index}", mask) for index in range(depth)]
    logits, _ = _decoder(attentions, Memory(given("memory", "all_positions", "width")))
    caches = {f"next.{i}.{part}": value for i, a in enumerate(attentions) for part, value in a.seen.items()}
    return build({"logits": logits, **caches})


def gradient(encoder_depth: int, decoder_depth: int, cached: bool, backward: bool = True, half: bool = False) -> bytes:
    """How likely each wanted token is, and the gradient of the weighted negative logarithm of that.

    The live frames are columns `take` of `mel` where `keep` is 1, and `fixed` elsewhere; `give` and
    `used` map them back. Without `backward` the loss is an output, for another tool to differentiate.
    With `half`, the layers' products are in half precision, and an overflow makes `chances` NaN.
    """
    live = op("Gather", given("mel", 1, "mels", "frames"), given("take", "live_frames", integer=True), axis=2)
    live = live * given("keep", "live_frames") + given("fixed", 1, "mels", "live_frames")
    attentions = [SelfAttention(f"encoder.{index}" if cached else None) for index in range(encoder_depth)]
    rows, back_to_mel = _encoder(attentions, half)(live)
    whole = op("Concat", rows, given("frozen_memory", "cached", "width"), axis=0) if cached else rows
    memory, mask = Memory(whole.to(half), rows if cached else None), given("mask", "tokens", "tokens").to(half)
    logits, back_to_tokens = _decoder([SelfAttention(mask=mask) for _ in range(decoder_depth)], memory)
    logits = logits + given("bias", "tokens", "shortlist")
    unwanted, weights = given("unwanted", "tokens", "shortlist"), given("weights", "tokens", 1)
    chances = op("Softmax", logits, axis=-1)
    wanted = (chances * op("Exp", unwanted)).sum(1)
    if not backward:
        return build({"loss": op("Neg", (op("Log", wanted) * weights).sum()), "chances": wanted})
    back_to_tokens((chances - op("Softmax", logits + unwanted, axis=-1)) * (weights * LOSS_SCALE if half else weights))
    slope = back_to_mel(sum(memory.gradients[1:], memory.gradients[0]))
    slope = op("Gather", slope, given("give", "frames", integer=True), axis=2) * given("used", "frames")
    if half:
        slope, wanted = slope / LOSS_SCALE, wanted + slope.sum().reshape(1) * 0.0
    return build({"mel_grad": slope, "chances": wanted})
