// Holds one model, so that loading and running it never freeze the page. Each message gets one
// answer, on the port that came with it.

import createModule from './classifier.js';

let classifier;

async function load({file}) {
  const module = await createModule();
  classifier = new module.Classifier(new Uint8Array(await file.arrayBuffer()));
  return {shape: classifier.inputShape()};
}

function run({pixels, shape}) {
  const start = performance.now();
  const scores = classifier.run(pixels, shape);
  return {scores, milliseconds: performance.now() - start};
}

onmessage = async ({data, ports: [port]}) => {
  try {
    port.postMessage(data.file ? await load(data) : run(data));
  } catch (error) {
    port.postMessage({error: error.message ?? String(error)});
  }
};
