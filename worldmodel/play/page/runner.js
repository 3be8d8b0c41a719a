// A site's model, in ONNX Runtime Web. A state is its tensors by name.

const SITE = new URL("../", import.meta.url);
const ARRAYS = { float32: Float32Array, int32: Int32Array, bool: Uint8Array };
// WebGPU is used only if its first frame is within this many grey levels of WebAssembly's, and it is quicker.
const MOST_APART = 2;
const TIMED_STEPS = 3;

async function fetched(path) {
  const answer = await fetch(new URL(path, SITE));
  if (!answer.ok) throw new Error(`${path} is missing from this site (${answer.status}).`);
  return answer;
}

export class Runner {
  /** site.json. */
  site;
  #onProgress;
  #sizes = { wanted: 0, arrived: 0 };
  #engine;

  /** `onProgress` gets the megabytes that have arrived, and those that are wanted. */
  async load(onProgress, engine) {
    this.#onProgress = onProgress;
    this.site = await (await fetched("model/site.json")).json();
    const names = ["step", "suggest", "prompt"].filter((name) => `model/${name}.bin` in this.site.bytes);
    const [binary, ...graphs] = await Promise.all(["runtime/wasm", ...names.map((name) => `model/${name}`)].map((name) => this.#unpacked(name)));
    const named = names.map((name, at) => [name, graphs[at]]);
    this.#engine = await this.#opened("wasm", binary, named);
    if (engine !== "wasm") await this.#tryWebGpu(named[0], engine === "webgpu").catch((error) => console.warn("WebGPU is left out:", error));
  }

  get way() {
    return (this.#engine.gpu ?? this.#engine).way;
  }

  async #unpacked(name) {
    const sizes = this.#sizes;
    sizes.wanted += this.site.bytes[`${name}.bin`];
    const counted = new TransformStream({
      transform: (chunk, stream) => {
        this.#onProgress((sizes.arrived += chunk.length) / 1e6, sizes.wanted / 1e6);
        stream.enqueue(chunk);
      },
    });
    const { body } = await fetched(`${name}.bin`);
    return new Response(body.pipeThrough(counted).pipeThrough(new DecompressionStream("gzip"))).arrayBuffer();
  }

  async #opened(way, wasmBinary, graphs) {
    const ort = await import(new URL(`runtime/${way}.js`, SITE));
    // More threads would need headers that many hosts can't give.
    Object.assign(ort.env.wasm, { numThreads: 1, wasmBinary });
    const engine = { way, ort };
    for (const [name, graph] of graphs) {
      engine[name] = await ort.InferenceSession.create(graph, { executionProviders: [way], logSeverityLevel: 3 });
    }
    ort.env.wasm.wasmBinary = undefined;
    return engine;
  }

  async #tryWebGpu(step, isWanted) {
    const adapter = await navigator.gpu?.requestAdapter();
    if (!adapter || (adapter.info?.isFallbackAdapter && !isWanted)) return;
    const gpu = await this.#opened("webgpu", await this.#unpacked("runtime/webgpu"), [step]);
    const [start, action] = [await this.start(0), this.action([])];
    const trial = async (engine) => {
      const { frames } = await this.#run(engine, "step", { ...start, action });
      const began = performance.now();
      for (let count = 0; count < TIMED_STEPS; count++) await this.#run(engine, "step", { ...start, action });
      return [frames.data, performance.now() - began];
    };
    const [[wanted, usualMs], [drawn, ms]] = [await trial(this.#engine), await trial(gpu)];
    if (drawn.some((level, at) => Math.abs(level - wanted[at]) > MOST_APART)) throw new Error("its frame differs");
    if (ms < usualMs || isWanted) this.#engine.gpu = gpu;
  }

  async #run(engine, name, inputs) {
    const tensors = Object.entries(inputs).map(([key, { type, data, dims }]) => [key, new engine.ort.Tensor(type, data, dims)]);
    const results = await engine[name].run(Object.fromEntries(tensors));
    // Plain objects, which can be stored.
    return Object.fromEntries(Object.entries(results).map(([key, { type, data, dims }]) => [key, { type, data, dims }]));
  }

  /** The state that `engine.reset(seed=number)` gives. */
  async start(number) {
    const buffer = await this.#unpacked(`model/start-${number % this.site.starts}`);
    let offset = 0;
    const tensor = ([name, type, dims]) => {
      const words = new (type === "float32" ? Float32Array : Int32Array)(buffer, offset, dims.reduce((a, b) => a * b, 1));
      offset += words.byteLength;
      return [name, { type, dims, data: ARRAYS[type].from(words) }];
    };
    return Object.fromEntries(this.site.state.map(tensor));
  }

  /** From each player's controls, in order. Any that are left out rest. */
  action(players) {
    const { controls, players: count } = this.site.spec;
    const values = Array.from({ length: count }, (_, seat) => players[seat] ?? controls.map(({ rest }) => rest));
    return { type: "float32", data: Float32Array.from(values.flatMap((each) => [...each])), dims: [1, count, controls.length] };
  }

  /** The next state, the frames and any variables' values. */
  async step(state, players) {
    const results = await this.#run(this.#engine.gpu ?? this.#engine, "step", { ...state, action: this.action(players) });
    return { state: this.#after(state, results), frames: results.frames.data, values: results.values?.data };
  }

  get hasAgent() {
    return "suggest" in this.#engine;
  }

  async suggest(state, seat) {
    const { data, dims } = (await this.#run(this.#engine, "suggest", state)).action;
    return data.subarray(seat * dims[2], (seat + 1) * dims[2]);
  }

  async prompt(state, number) {
    const given = { ...state, number: { type: "int32", data: Int32Array.of(number), dims: [] } };
    return this.#after(state, await this.#run(this.#engine, "prompt", given));
  }

  #after(state, results) {
    return Object.fromEntries(Object.keys(state).map((name) => [name, results[name.replace("state.", "next.")] ?? state[name]]));
  }
}
