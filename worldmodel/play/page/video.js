// Saves the last half minute. Frames are kept as JPEGs, and played to the browser's recorder only when asked for.

import { element, make } from "./dom.js";

const KEPT_SECONDS = 30;
const LEAST_WIDTH = 720;
const TYPES = ["video/mp4;codecs=avc1", "video/webm;codecs=vp8", "video/webm", "video/mp4"];

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export class Video {
  #frames = [];
  #fps = 1;
  #scratch;

  constructor() {
    element("video").hidden = !window.MediaRecorder;
    element("video").addEventListener("click", async ({ currentTarget: button }) => {
      const label = button.textContent;
      button.disabled = true;
      try {
        if (this.#frames.length) await this.#save((seconds) => (button.textContent = `Saving… ${seconds} s`));
      } finally {
        [button.disabled, button.textContent] = [false, label];
      }
    });
  }

  /** `jpeg` is the picture's, if it came as one. */
  keep(picture, jpeg, fps) {
    if (!jpeg) {
      this.#scratch ??= new OffscreenCanvas(picture.width, picture.height);
      this.#scratch.getContext("2d").drawImage(picture, 0, 0);
    }
    this.#fps = fps;
    this.#frames.push(jpeg ?? this.#scratch.convertToBlob({ type: "image/jpeg", quality: 0.95 }));
    if (this.#frames.length > KEPT_SECONDS * fps) this.#frames.shift();
  }

  /** A recorder takes its times from the clock, so this lasts as long as the video does. */
  async #save(onProgress) {
    const [frames, period, parts] = [await Promise.all(this.#frames), 1000 / this.#fps, []];
    const first = await createImageBitmap(frames[0]);
    // Even, as H.264 needs its sides to be.
    const scale = 2 * Math.ceil(LEAST_WIDTH / first.width / 2);
    const canvas = make("canvas", { width: scale * first.width, height: scale * first.height });
    const context = Object.assign(canvas.getContext("2d"), { imageSmoothingEnabled: false });
    const mimeType = TYPES.find((type) => MediaRecorder.isTypeSupported(type));
    const recorder = new MediaRecorder(canvas.captureStream(), { mimeType, videoBitsPerSecond: 5e6 });
    recorder.ondataavailable = ({ data }) => parts.push(data);
    const stopped = new Promise((resolve) => (recorder.onstop = resolve));
    recorder.start();
    const began = performance.now();
    for (const [number, frame] of frames.entries()) {
      const picture = await createImageBitmap(frame);
      context.drawImage(picture, 0, 0, canvas.width, canvas.height);
      picture.close();
      onProgress(Math.ceil(((frames.length - number) * period) / 1000));
      await sleep(began + (number + 1) * period - performance.now());
    }
    recorder.stop();
    await stopped;
    const href = URL.createObjectURL(new Blob(parts, { type: mimeType }));
    make("a", { href, download: `worldmodel.${mimeType.match(/\/(\w+)/)[1]}` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }
}
