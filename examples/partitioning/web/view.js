// Draws a graph and its partition, for the page and the report alike. Names only ever become text
// nodes, never markup.
'use strict';

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === 'style')
      Object.assign(node.style, value);
    else if (name.startsWith('on'))
      node[name] = value;
    else
      node.setAttribute(name, value);
  }
  for (const child of children.flat(2))
    if (child) node.append(child);
  return node;
}
const html = (tag, attributes, ...children) =>
    fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) => fill(
    document.createElementNS(document.getElementById('svg').namespaceURI, tag), attributes,
    children);
const section = (title, ...children) => html('section', {}, html('h2', {}, title), ...children);
const note = (...children) => html('p', {class: 'note'}, ...children);
const table = (headings, rows) => html(
    'table', {}, html('tr', {}, headings.map(text => html('th', {}, text))),
    rows.map(
        cells => html(
            'tr', {}, cells.map(cell => cell.tagName === 'TD' ? cell : html('td', {}, cell)))));
const largest = values => values.reduce((a, b) => Math.max(a, b), 0);

const colourOf = stage => stage === undefined ?
    '#e6e9ee' :
    `hsl(${stage * 137.5 % 360 + 205} 62% ${stage % 2 ? 84 : 76}%)`;
const digits = value => String(Number(value.toPrecision(4)));
const timeText = ms => ms >= 1 || ms === 0 ? `${digits(ms)} ms` : `${digits(ms * 1000)} µs`;
function scaled(value, unit) {
  const power = Math.min(4, Math.max(0, Math.floor(Math.log10(value) / 3)));
  return `${Number((value / 1000 ** power).toPrecision(3))} ${['', 'k', 'M', 'G', 'T'][power]}${
      unit}`;
}

/** The layers run from left to right, and wrap like text. Branches lie one below the other. */
class GraphView {
  constructor(view) {
    this.view = view;
    this.boxes = [];
    const places = this.place(view.layers);
    this.picture =
        svg('svg', {viewBox: `0 0 ${this.width} ${this.height}`, role: 'img'}, svg('path', {
              class: 'edge',
              d: view.layers
                     .flatMap(
                         (layer, to) => [...new Set(layer.sources)].map(
                             from => this.edge(places[from], places[to])))
                     .join('')
            }),
            view.layers.map((layer, index) => this.box(layer, places[index])));
    this.scroller = html(
        'div', {
          class: 'scroll graph',
          tabindex: 0,
          onwheel: event => {
            if (!event.ctrlKey) return;
            event.preventDefault();
            this.zoom(event.deltaY < 0 ? 1.2 : 1 / 1.2);
          }
        },
        this.picture);
    this.detail = note('Click a layer for its figures.');
    this.node = section(
        `Graph: ${view.layers.length} layers`,
        html(
            'div', {class: 'row'},
            html('button', {id: 'zoom-in', onclick: () => this.zoom(1.4)}, 'Zoom in'),
            html('button', {id: 'zoom-out', onclick: () => this.zoom(1 / 1.4)}, 'Zoom out'),
            html(
                'button', {
                  id: 'zoom-all',
                  onclick: () => this.zoom(
                      Math.min(this.scroller.clientWidth / this.width, 430 / this.height) /
                      this.scale)
                },
                'Show all'),
            this.detail),
        this.scroller);
    this.scale = 1;
    this.zoom(1);
  }

  place(layers) {
    const columns = 8;
    const places = [];
    const taken = new Set();
    const lanes = [];  // of each band
    for (const {sources} of layers) {
      const depth = largest(sources.map(source => places[source].depth + 1));
      let lane = sources.length > 0 ?
          sources.reduce((least, source) => Math.min(least, places[source].lane), Infinity) :
          0;
      while (taken.has(`${depth} ${lane}`)) ++lane;
      taken.add(`${depth} ${lane}`);
      const band = Math.floor(depth / columns);
      lanes[band] = Math.max(lanes[band] ?? 0, lane + 1);
      places.push({depth, lane, band, x: 22 + depth % columns * 132});
    }
    this.width = 22 + columns * 132;
    this.height = 14;
    const tops = lanes.map(count => (this.height += count * 28 + 14) - count * 28 - 14);
    for (const place of places) place.y = tops[place.band] + place.lane * 28;
    return places;
  }

  /** One between bands leaves at the right, and comes back at the left. */
  edge(from, to) {
    const line = (x1, y1, x2, y2) => x2 - x1 < 132 ?
        `M${x1} ${y1}C${x1 + 12} ${y1} ${x2 - 12} ${y2} ${x2} ${y2}` :
        `M${x1} ${y1}q5 0 5 -7t8 -7H${x2 - 18}C${x2 - 6} ${y1 - 14} ${x2 - 14} ${y2} ${x2} ${y2}`;
    const [x1, y1, y2] = [from.x + 112, from.y + 11, to.y + 11];
    return from.band === to.band ? line(x1, y1, to.x, y2) :
                                   line(x1, y1, this.width, y1) + line(2, y2, to.x, y2);
  }

  box(layer, {x, y}) {
    const work = this.view.chip ? scaled(layer.work, 'FLOP') : timeText(layer.work);
    const facts = `${layer.name}: ${layer.op} ${work}, ${scaled(layer.weight_bytes, 'B')}; nodes ${
        layer.nodes.slice(0, 8).join(', ')}`;
    const shape = svg('rect', {width: 112, height: 22, rx: 3});
    const label = svg('text', {x: 4, y: 15});
    this.boxes.push({layer, shape, label});
    return svg(
        'g', {
          class: 'layer',
          transform: `translate(${x} ${y})`,
          onclick: () => this.detail.textContent = facts
        },
        svg('title', {}, facts), shape, label);
  }

  zoom(factor) {
    const {scrollLeft, scrollTop} = this.scroller;
    const before = this.scale;
    this.scale = Math.min(6, Math.max(0.02, before * factor));
    fill(this.picture, {width: this.width * this.scale, height: this.height * this.scale}, []);
    this.scroller.scrollTo(scrollLeft * this.scale / before, scrollTop * this.scale / before);
  }

  paint(result) {
    const stageOf =
        new Map((result?.stages ??
                 []).flatMap((stage, index) => stage.nodes.map(node => [String(node), index])));
    for (const {layer, shape, label} of this.boxes) {
      const stage = stageOf.get(layer.nodes[0]);
      shape.setAttribute('fill', colourOf(stage));
      label.textContent = (stage === undefined ? '' : `${stage} · `) +
          (layer.name.length > 12 ? `…${layer.name.slice(-11)}` : layer.name);
    }
  }
}

function meshView({chip, result}) {
  const owners = result.stages.flatMap((stage, index) => Array(chip ? stage.cores : 1).fill(index));
  const {columns, rows} =
      chip ?? {columns: Math.min(owners.length, 8), rows: Math.ceil(owners.length / 8)};
  const step = chip ? 44 : 70;
  const centre = index =>
      [index % columns * step + step * 0.7, Math.floor(index / columns) * step + step * 0.7];
  const links = result.links.map((time, index) => {
    if (time === 0) return null;
    const core = Math.floor(index / 4);
    const [dx, dy] = [[1, 0], [-1, 0], [0, 1], [0, -1]][index % 4];
    const [x, y] = centre(core).map((value, axis) => value + 5 * (axis ? dx : -dy));
    return svg(
        'path', {
          class: 'link',
          d: `M${x + 13 * dx} ${y + 13 * dy}l${18 * dx} ${18 * dy}`,
          stroke: time > 0.9 * result.period ? '#b3261e' : '#3d4654',
          'stroke-width': 0.6 + 7 * time / result.period
        },
        svg('title', {}, timeText(time)));
  });
  const cores = Array.from({length: chip ? columns * rows : owners.length}, (_, index) => {
    const row = Math.floor(index / columns);
    const stage = owners[chip && row % 2 ? (2 * row + 1) * columns - 1 - index : index];
    const [x, y] = centre(index);
    const half = chip ? 13 : 30;
    const text = stage === undefined          ? '' :
        result.stages[stage].device === 'cpu' ? `${stage} CPU` :
                                                String(stage);
    return [
      svg('rect', {
        class: 'core',
        x: x - half,
        y: y - half,
        width: 2 * half,
        height: 2 * half,
        rx: 4,
        fill: colourOf(stage)
      }),
      svg('text', {x, y: y + 4, 'text-anchor': 'middle'}, text)
    ];
  });
  return section(
      chip ? 'Cores and links' : 'Devices',
      svg('svg', {
        class: 'plot',
        viewBox: `0 0 ${(chip ? columns + 0.4 : 8.4) * step} ${(rows + 0.4) * step}`
      },
          links, cores),
      chip &&
          note(
              `A line's width is the share of the period for which that link is busy; the busiest needs ${
                  timeText(result.link_time)}. Grey cores are idle.`));
}

function stagesView({result}) {
  const bar = (...parts) => html(
      'td', {class: 'wide'},
      html(
          'div', {class: 'bar'},
          parts.map(
              ([kind, share]) => html(
                  'div', {class: kind, style: {width: `${Math.min(100 * share || 0, 100)}%`}}))));
  const key = kind => [html('span', {class: `key ${kind}`}), kind];
  const rows = result.stages.map(
      (stage, index) =>
          [html('td', {style: {background: colourOf(index)}}, String(index)),
           stage.cores > 0 ? String(stage.cores) : 'CPU',
           String(stage.nodes.length),
           bar(['compute', stage.compute / result.period],
               ['communication', stage.communication / result.period]),
           timeText(stage.compute),
           timeText(stage.communication),
           bar([
             stage.bytes > stage.capacity ? 'over' : 'memory',
             stage.capacity && stage.bytes / stage.capacity
           ]),
           scaled(stage.bytes, 'B') + (stage.capacity ? ` of ${scaled(stage.capacity, 'B')}` : ''),
           stage.streamed_bytes ? scaled(stage.streamed_bytes, 'B') : '',
           stage.tiles > 1 ? String(stage.tiles) : '',
  ]);
  const total = figure => result.stages.reduce((sum, stage) => sum + (stage[figure] ?? 0), 0);
  const forTiles = total('tile_traffic') ?
      `, and moves ${scaled(total('tile_traffic'), 'B')} more for its tiles` :
      '';
  return section(
      'Stages',
      note(
          'The line at the end of a bar is its limit.',
          ['compute', 'communication', 'memory'].map(key)),
      html(
          'div', {class: 'scroll', id: 'stages'},
          table(
              [
                'Stage', 'Cores', 'Nodes', 'Of the period', 'Compute', 'Communication',
                'Of its memory', 'Memory', 'Streamed', 'Tiles'
              ],
              rows)),
      result.off_chip_bytes > 0 &&
          note(`Each sample streams ${
              scaled(total('streamed_bytes'), 'B')} of weights from off the chip${forTiles}, in ${
              timeText(result.off_chip_time)}.`));
}

function curveView({result, baselines = []}) {
  const known = baselines.filter(one => one.period !== null);
  const periods =
      [result.period, ...known.map(one => one.period), ...result.curve.map(point => point.period)];
  const [low, high] = [0.95 * periods.reduce((a, b) => Math.min(a, b)), 1.05 * largest(periods)];
  const decades = Math.max(1, Math.log10(result.evaluations));
  const x = evaluations => 64 + 400 * Math.log10(Math.max(evaluations, 1)) / decades;
  const y = period => 200 - (high > 0 ? 190 * (period - low) / (high - low) : 0);
  const path = result.curve
                   .map(
                       (point, index) => index ? `H${x(point.evaluations)}V${y(point.period)}` :
                                                 `M${x(point.evaluations)} ${y(point.period)}`)
                   .join('');
  let labelled = Infinity;  // labels keep apart
  const levels =
      [...known]
          .sort((a, b) => a.period - b.period)
          .map(
              one =>
                  [svg('path', {
                     d: `M64 ${y(one.period)}H464`,
                     stroke: '#8a93a0',
                     'stroke-dasharray': '4 3'
                   }),
                   svg('text', {x: 468, y: (labelled = Math.min(y(one.period), labelled - 11)) + 4},
                       one.solver),
  ]);
  const rows =
      [
        {...result, solver: `${result.solver || 'given'} (this)`, stages: result.stages.length},
        ...baselines
      ]
          .map(one => one.period === null ? [one.solver, 'none fits', '', ''] : [
            one.solver, timeText(one.period), String(one.stages),
            result.period ? (one.period / result.period).toFixed(3) : ''
          ]);
  return section(
      'The search, and the baselines',
      svg('svg', {class: 'plot', viewBox: '0 0 515 234'},
          svg('path', {class: 'edge', d: 'M64 6V200H464'}),
          [0, 0.5, 1]
              .map(share => low + share * (high - low))
              .map(
                  period => svg(
                      'text', {x: 60, y: y(period) + 4, 'text-anchor': 'end'}, timeText(period))),
          Array.from(
              {length: Math.floor(decades) + 1},
              (_, power) =>
                  svg('text', {x: x(10 ** power), y: 214, 'text-anchor': 'middle'},
                      scaled(10 ** power, ''))),
          svg('text', {x: 264, y: 230, 'text-anchor': 'middle'}, 'evaluations'), levels,
          path && svg('path', {
            id: 'curve',
            d: `${path}H${x(result.evaluations)}`,
            fill: 'none',
            stroke: '#2a6fb0',
            'stroke-width': 2
          })),
      html('div', {id: 'baselines'}, table(['Solver', 'Period', 'Stages', 'Against this'], rows)));
}

function headline({name, chip, result, request}) {
  if (!result) return html('section', {}, html('h1', {}, name));
  const slowest =
      result.stages.findIndex(stage => stage.compute + stage.communication >= result.period);
  const limit = slowest >= 0 ? `stage ${slowest}` :
      result.off_chip_time >= result.period ? 'the off-chip bandwidth' :
                                              'the busiest link';
  return html(
      'section', {}, html('h1', {}, name),
      html(
          'p', {id: 'headline'},
          html('b', {}, `${timeText(result.period)} a sample${chip ? ', modelled' : ''}`),
          `, in ${result.stages.length} stages on ${result.machine}. The limit is ${limit}.`),
      chip && request?.precision &&
          note(
              `Floats count as ${request.precision}.`,
              request.shapes.length > 0 &&
                  ` The inputs are ${
                      request.shapes.map(shape => `[${shape.join(', ')}]`).join(', ')}.`),
      !result.fits && html('p', {class: 'error'}, 'This split does not fit.'),
      chip?.assumed && note(`Assumed: ${chip.assumed}`));
}

class View {
  constructor(root) {
    this.root = root;
  }

  /** The same graph keeps its zoom. */
  show(view, isSameGraph = false) {
    if (view.layers.length === 0) {
      this.root.replaceChildren(
          headline(view),
          section(
              'Open extents',
              note(
                  'This model leaves the size of its inputs open. Fill in the extents, and press Start.')));
      return;
    }
    if (!isSameGraph) {
      [this.top, this.graph, this.rest] = [html('div', {}), new GraphView(view), html('div', {})];
      this.root.replaceChildren(this.top, this.graph.node, this.rest);
      this.graph.zoom(
          Math.min(1.2, Math.max(0.8, (this.graph.scroller.clientWidth - 1) / this.graph.width)));
    }
    const scrolled = this.rest.querySelector('#stages')?.scrollTop;
    this.top.replaceChildren(headline(view));
    this.graph.paint(view.result);
    this.rest.replaceChildren(
        ...view.result ?
            [html('div', {class: 'pair'}, meshView(view), curveView(view)), stagesView(view)] :
            []);
    this.rest.querySelector('#stages')?.scrollTo(0, scrolled ?? 0);
  }
}
