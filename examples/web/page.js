// The page's controls. Names and messages come from users' files, so they are only ever set as
// text.

import {layoutOf, toInput} from './image.js';

const FASHION_NAMES = [
  'T-shirt or top',
  'Trousers',
  'Pullover',
  'Dress',
  'Coat',
  'Sandal',
  'Shirt',
  'Sneaker',
  'Bag',
  'Ankle boot',
];

const element = (id) => document.getElementById(id);

let model;  // { name, worker, layout, hasRun }
let names = [];
let picture;  // { name, bitmap }

function ask(worker, message) {
  return new Promise((resolve, reject) => {
    const {port1, port2} = new MessageChannel();
    port1.onmessage = ({data}) => (data.error ? reject(new Error(data.error)) : resolve(data));
    worker.onerror = () => reject(new Error('the page\'s WebAssembly could not be started.'));
    worker.postMessage(message, [port2]);
  });
}

// Puts a file's name before the message of any error.
async function naming(name, body) {
  try {
    return await body();
  } catch (error) {
    throw new Error(`${name}: ${error.message}`);
  }
}

// Each model has a worker of its own, since WebAssembly gives memory back only when a worker ends.
// A model that is refused leaves the one before in place.
async function openModel(file) {
  const worker = new Worker('worker.js', {type: 'module'});
  try {
    const layout = layoutOf((await ask(worker, {file})).shape);
    model?.worker.terminate();
    model = {name: file.name, worker, layout, hasRun: false};
  } catch (error) {
    worker.terminate();
    throw error;
  }
  names = [];
  element('scaling').value = model.layout.channels === 1 ? 'unit' : 'torch';
  element('model').textContent = `${file.name}, input [${model.layout.shape.join(', ')}]`;
}

async function openDefaultModel() {
  const response = await fetch('fashion.onnx');
  if (!response.ok) throw new Error(`the server answered ${response.status}.`);
  await openModel(new File([await response.blob()], 'fashion.onnx'));
  names = FASHION_NAMES;
  element('scaling').value = 'fashion';
}

async function openNames(file) {
  const text = (await file.text()).trimEnd();
  if (text.includes('\0')) throw new Error('it must be text in UTF-8, with a name on each line.');
  names = text.split(/\r\n|\r|\n/);
}

async function openPicture(file) {
  const bitmap = await createImageBitmap(file).catch(() => {
    throw new Error('the browser cannot read it as an image.');
  });
  picture?.bitmap.close();
  picture = {name: file.name, bitmap};
}

// Some models end in a softmax, and some before it.
function probabilities(scores) {
  const sum = (values) => values.reduce((total, value) => total + value, 0);
  if (scores.length === 0 || !scores.every(Number.isFinite))
    throw new Error('its first output is empty, or is not all finite numbers.');
  if (scores.every((score) => score >= 0) && Math.abs(sum(scores) - 1) < 1e-3) return scores;
  const top = scores.reduce((a, b) => Math.max(a, b));
  const powers = scores.map((score) => Math.exp(score - top));
  const total = sum(powers);
  return powers.map((power) => power / total);
}

async function classify() {
  const {worker, layout} = model;
  const pixels = toInput(picture.bitmap, layout, element('scaling').value, element('seen'));
  const {scores, milliseconds} = await ask(worker, {pixels, shape: layout.shape});
  const chances = probabilities(scores);
  if (names.length > 0 && names.length !== chances.length)
    throw new Error(`it has ${chances.length} classes, but ${names.length} names were given.`);
  const order = [...chances.keys()].sort((a, b) => chances[b] - chances[a]);
  for (const index of order.slice(0, 5)) {
    const row = element('classes').insertRow();
    row.insertCell().textContent = names[index] ?? `Class ${index}`;
    row.insertCell().textContent = `${(100 * chances[index]).toFixed(1)}%`;
    row.insertCell().appendChild(document.createElement('meter')).value = chances[index];
  }
  const note = model.hasRun ? '' : ' A model\'s first run also plans it.';
  element('time').textContent = `${picture.name} took ${milliseconds.toFixed(1)} ms.${note}`;
  model.hasRun = true;
  element('result').hidden = false;
}

// Changes take turns, so that a slow answer never lands on top of a later one.
let queue = Promise.resolve();
let waiting = 0;
function update(change) {
  ++waiting;
  document.body.ariaBusy = 'true';
  queue = queue.then(async () => {
    element('result').hidden = true;
    for (const id of ['error', 'classes']) element(id).replaceChildren();
    try {
      await change?.();
      if (model && picture) await naming(model.name, classify);
    } catch (error) {
      element('error').textContent = error.message;
    }
    document.body.ariaBusy = String(--waiting > 0);
  });
}

// Files may come together, and a model goes first because it clears the names.
function openDropped(files) {
  const openerOf = ({name}) => /\.onnx$/i.test(name) ? openModel :
      /\.txt$/i.test(name)                           ? openNames :
                                                       openPicture;
  update(async () => {
    for (const open of [openModel, openNames, openPicture]) {
      const file = files.find((one) => openerOf(one) === open);
      if (file) await naming(file.name, () => open(file));
    }
  });
}

const choosers = {
  'picture-file': openPicture,
  'model-file': openModel,
  'names-file': openNames
};
for (const [id, open] of Object.entries(choosers)) {
  element(id).onchange = ({target}) => {
    const [file] = target.files;
    target.value = '';  // so that the same file can be chosen again
    if (file) update(() => naming(file.name, () => open(file)));
  };
}
element('scaling').onchange = () => update();
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  openDropped([...event.dataTransfer.files]);
};

update(() => naming('fashion.onnx', openDefaultModel));
