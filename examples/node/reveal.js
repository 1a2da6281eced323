// Reveals a picture hidden with `--bundle pixinwav`, with no Python:
//   node reveal.js BUNDLE_FOLDER HIDDEN.wav PICTURE.png
// It reads the first clip of the first channel, and gives the graph's own 256x256.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { PNG } from "pngjs";
import wavefile from "wavefile";

process.env.ORT_DISABLE_TELEMETRY = "1";
const { InferenceSession, Tensor } = (await import("onnxruntime-node")).default;
const CLIP = 67522, SIDE = 256;
const [bundle, input, output] = process.argv.slice(2);

const wav = new wavefile.WaveFile(readFileSync(input));
wav.toBitDepth("32f");
const samples = wav.getSamples(true, Float32Array);
const clip = Float32Array.from({ length: CLIP }, (_, i) => samples[i * wav.fmt.numChannels]);

const session = await InferenceSession.create(join(bundle, "reveal.onnx"));
const { picture } = await session.run({ stego: new Tensor("float32", clip, [1, CLIP]) });

const png = new PNG({ width: SIDE, height: SIDE });
const planes = Uint8ClampedArray.from(picture.data);
for (let i = 0; i < SIDE * SIDE; i++) {
  png.data.set([planes[i], planes[i + SIDE * SIDE], planes[i + 2 * SIDE * SIDE], 255], 4 * i);
}
writeFileSync(output, PNG.sync.write(png));
