// The page's controls. The address's fragment is the number of the open entry.
'use strict';

const byId = id => document.getElementById(id);
const viewer = new View(byId('view'));
let settings = null;
let shown = null;
let readShapes = null;
let timer = 0;
let refreshes = 0;

async function ask(path, method = 'GET', body = undefined) {
  const response = await fetch(`api/${path}`, {method, body});
  const answer = await response.json().catch(() => ({error: response.statusText}));
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

function showError(message) {
  byId('error').textContent = message;
  byId('error').hidden = !message;
}

/** A handler that shows its error, and opens the entry that it gives. */
const action = body => async event => {
  event?.preventDefault();
  showError('');
  try {
    const created = await body(event);
    if (created?.id) history.pushState(null, '', `#${created.id}`);
    await refresh();
  } catch (error) {
    showError(error.message);
  }
};

function showEntries(entries, open) {
  const text = entry => entry.kind !== 'run' ?
      entry.name :
      `${entry.name}: ${entry.solver}${
          entry.machine ? ` on ${entry.machine}, ${timeText(entry.period)}` : ''} (${entry.state})`;
  // Buttons stay while they are updated, so that a click during a search is not lost.
  const list = byId('entries');
  if (list.dataset.ids !== entries.map(entry => entry.id).join()) {
    list.dataset.ids = entries.map(entry => entry.id).join();
    list.replaceChildren(...entries.map(
        entry => html('button', {'data-id': entry.id, onclick: action(() => entry)})));
  }
  entries.forEach((entry, index) => {
    list.children[index].textContent = text(entry);
    list.children[index].setAttribute('aria-current', entry.id === open);
  });
}

/**
 * Shows a field for each open extent of the view's inputs, and returns a function that reads the
 * inputs' shapes. Axes of one name share a field. An input without a shape has one for all extents.
 */
function askForExtents({inputs = [], request}) {
  const fields = new Map();
  const fieldFor = (key, label, attributes) => {
    if (!fields.has(key))
      fields.set(key, html('label', {}, label, html('input', {required: '', ...attributes})));
    return fields.get(key).lastChild;
  };
  const readers = inputs.map(({name, shape, axis_names: axisNames}, input) => {
    const given = request?.shapes?.[input];
    if (!shape) {
      const field = fieldFor(
          `input ${input}`, `Extents of ${name}, as in 1,3,224,224`,
          {pattern: ' *[0-9]+( *, *[0-9]+)* *', value: given?.join() ?? ''});
      return () => field.value.split(',').map(Number);
    }
    const usual = shape.filter(extent => extent < 0).length === 1 ? 1 : '';
    const text = `${name} [${shape.map(extent => extent < 0 ? '?' : extent).join(', ')}]`;
    const parts = shape.map((extent, axis) => {
      if (extent >= 0) return {valueAsNumber: extent};
      const axisName = axisNames[axis];
      return fieldFor(
          axisName ? `name ${axisName}` : `axis ${input} ${axis}`,
          `Axis ${axis}${axisName ? ` (${axisName})` : ''} of ${text}`,
          {type: 'number', min: 1, max: 1e9, value: given?.[axis] ?? usual});
    });
    return () => parts.map(part => part.valueAsNumber);
  });
  byId('extents').replaceChildren(...fields.values());
  return () => fields.size > 0 ? readers.map(read => read()) : [];
}

function showEntry(view) {
  const {id, kind, state, budget, error} = view.summary;
  const isSame = shown?.summary.id === id;
  if (isSame && JSON.stringify(shown.summary) === JSON.stringify(view.summary) &&
      state !== 'running')
    return;
  viewer.show(shown = view, isSame);
  if (!isSame) {
    readShapes = askForExtents(view);
    byId('precision').value = view.request?.precision ?? byId('precision').value;
  }
  const runs = state === 'running';
  const visible = {
    tools: true,
    progress: runs,
    cancel: runs,
    save: view.result,
    resume: view.result && !runs,
    'stages-link': view.result,
    'report-link': view.result,
    delete: !runs,
    'for-models': view.chip
  };
  for (const [part, shows] of Object.entries(visible)) byId(part).hidden = !shows;
  byId('state').textContent =
      kind === 'run' ? `${state}, ${view.result?.evaluations ?? 0} evaluations` : 'uploaded';
  byId('progress').value = (view.result?.evaluations ?? 0) / (budget ?? 1);
  byId('stages-link').href = `api/entries/${id}/partition.json`;
  byId('report-link').href = `api/entries/${id}/report.html`;
  byId('start').disabled = false;
  if (error) showError(error);
}

async function refresh() {
  clearTimeout(timer);
  const turn = ++refreshes;
  const entries = (await ask('entries')).reverse();
  const open = entries.find(entry => `#${entry.id}` === location.hash);
  const view = open && await ask(`entries/${open.id}`);
  const {used_bytes: used, store_bytes: most} = await ask('settings');
  if (turn !== refreshes) return;
  byId('room').textContent = `The store uses ${scaled(used, 'B')} of ${scaled(most, 'B')}.`;
  showEntries(entries, open?.id);
  if (view) {
    showEntry(view);
  } else if (shown) {
    shown = null;
    byId('view').replaceChildren();
    byId('extents').replaceChildren();
    byId('tools').hidden = byId('start').disabled = true;
  }
  if (entries.some(entry => entry.state === 'running'))
    timer = setTimeout(() => refresh().catch(error => showError(error.message)), 300);
}

byId('upload').onchange = action(async ({target}) => {
  const files = [...target.files];
  if (files.length === 0) return null;
  const models = files.filter(one => /\.(onnx|prototxt|relay|json)$/i.test(one.name));
  const file = models[0] ?? files[0];
  try {
    if (models.length !== 1)
      throw new Error(
          'choose one .onnx, .prototxt, .relay or .json file, and any data files of it.');
    const others = files.filter(one => one !== file);
    const body = new Blob([file, ...others]);
    if (body.size > settings.upload_bytes)
      throw new Error(`it has more than the limit of ${settings.upload_bytes} bytes.`);
    const query = others.map(one => `&data=${one.size}:${encodeURIComponent(one.name)}`).join('');
    return await ask(`models?name=${encodeURIComponent(file.name)}${query}`, 'POST', body);
  } catch (error) {
    throw new Error(`${file.name}: ${error.message}`);
  } finally {
    target.value = '';
  }
});
byId('chip').onchange = () => byId('chip-file').value = '';
byId('form').onsubmit =
    action(async () => ask('runs', 'POST', JSON.stringify({
             model: shown.request?.model ?? shown.summary.id,
             chip: await byId('chip-file').files[0]?.text() ?? byId('chip').value,
             training: byId('training').checked,
             precision: byId('precision').value,
             shapes: readShapes(),
             patience: byId('stops').checked ? settings.patience : 0,
             solver: byId('solver').value,
             evaluations: byId('evaluations').valueAsNumber,
             seed: byId('seed').valueAsNumber,
           })));
byId('cancel').onclick = action(() => ask(`entries/${shown.summary.id}/cancel`, 'POST'));
byId('save').onclick =
    action(async () => void await ask(`entries/${shown.summary.id}/save`, 'POST'));
byId('resume').onclick = action(
    () =>
        ask('runs', 'POST',
            JSON.stringify(
                {resume: shown.summary.id, evaluations: byId('evaluations').valueAsNumber})));
byId('delete').onclick = action(
    () => confirm(`Delete this entry of ${shown.name}?`) &&
        ask(`entries/${shown.summary.id}`, 'DELETE'));
window.onhashchange = action(() => null);

action(async () => {
  settings = await ask('settings');
  byId('chip').append(...settings.chips.map(name => html('option', {}, name)));
  byId('precision').append(...settings.precisions.map(name => html('option', {}, name)));
  byId('solver').append(...settings.solvers.map(name => html('option', {}, name)));
  byId('evaluations').value = settings.evaluations;
})();
