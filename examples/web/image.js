// Turns a picture into a model's input.

const MOST_PIXELS = 4096 * 4096;

// A value is (byte - mean) / spread. `order` gives the colour of each of the model's channels.
const RGB = [0, 1, 2];
const uniform = (mean, spread) => ({
  mean: [mean, mean, mean],
  spread: [spread, spread, spread],
  order: RGB,
});
const SCALINGS = {
  fashion: uniform(127.5, 127.5),
  torch: {mean: [123.675, 116.28, 103.53], spread: [58.395, 57.12, 57.375], order: RGB},
  caffe: {mean: [104, 117, 123], spread: [1, 1, 1], order: [2, 1, 0]},
  signed: uniform(127.5, 127.5),
  unit: uniform(0, 255),
  bytes: uniform(0, 1),
};

// Reads an input's declared extents, in which -1 is open, as NCHW or NHWC.
export function layoutOf(declared) {
  const isColours = (extent) => extent === 1 || extent === 3;
  const channelsLast = !isColours(declared[1]) && isColours(declared[3]);
  const [batch, ...rest] = declared;
  if (channelsLast) rest.unshift(rest.pop());
  const [channels, height, width] = rest.map(
      (extent, axis) => extent < 0 ? [3, 224, 224][axis] : extent,
  );
  const pixels = height * width;
  if (Math.abs(batch) !== 1 || !isColours(channels) || pixels < 1 || pixels > MOST_PIXELS) {
    throw new Error(
        `its input is [${declared.join(', ')}], but must be one image with 1 or 3 channels ` +
            'and at most 4096 × 4096 pixels.',
    );
  }
  const shape = channelsLast ? [1, height, width, channels] : [1, channels, height, width];
  return {shape, channels, height, width, channelsLast};
}

const grey = (rgba, at) => 0.299 * rgba[at] + 0.587 * rgba[at + 1] + 0.114 * rgba[at + 2];

// Draws the picture in the middle of the canvas. `fit` is Math.max to crop it, or Math.min to keep
// all of it.
function draw(context, picture, background, fit) {
  const {width, height} = context.canvas;
  const scale = fit(width / picture.width, height / picture.height);
  const [across, down] = [picture.width * scale, picture.height * scale];
  context.fillStyle = background;
  context.fillRect(0, 0, width, height);
  context.imageSmoothingQuality = 'high';
  context.drawImage(picture, (width - across) / 2, (height - down) / 2, across, down);
}

// Fashion-MNIST shows a whole item, light on black. A photo on a light background is inverted.
function drawAsFashion(context, picture) {
  const {width, height} = context.canvas;
  context.fillStyle = 'white';
  context.fillRect(0, 0, width, height);
  context.drawImage(picture, 0, 0, width, height);
  const {data} = context.getImageData(0, 0, width, height);
  const corners = [0, width - 1, (height - 1) * width, height * width - 1];
  const isLight = corners.reduce((sum, pixel) => sum + grey(data, 4 * pixel), 0) > 4 * 127;
  draw(context, picture, isLight ? 'white' : 'black', Math.min);
  if (!isLight) return;
  context.globalCompositeOperation = 'difference';
  context.fillRect(0, 0, width, height);
}

// Returns the input's values, and leaves what the model will see on the canvas.
export function toInput(picture, layout, scaling, canvas) {
  const {channels, height, width, channelsLast} = layout;
  Object.assign(canvas, {width, height});
  const context = canvas.getContext('2d', {willReadFrequently: true});
  if (scaling === 'fashion')
    drawAsFashion(context, picture);
  else
    draw(context, picture, 'white', Math.max);

  const {data} = context.getImageData(0, 0, width, height);
  const {mean, spread, order} = SCALINGS[scaling];
  const area = height * width;
  const values = new Float32Array(channels * area);
  for (let pixel = 0; pixel < area; ++pixel) {
    for (let channel = 0; channel < channels; ++channel) {
      const byte = channels === 1 ? grey(data, 4 * pixel) : data[4 * pixel + order[channel]];
      const at = channelsLast ? pixel * channels + channel : channel * area + pixel;
      values[at] = (byte - mean[channel]) / spread[channel];
    }
  }
  return values;
}
