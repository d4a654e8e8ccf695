#!/usr/bin/env bash
# Each training example overfits a tiny slice, resumes, uses its model, and refuses bad data.
# Usage: training.sh TRAIN_CNN   The other three lie beside it.
set -euo pipefail
# shellcheck source=tests/examples/expect.sh
source "$(dirname "$0")/expect.sh"
examples=$(dirname "$1")
need_data speech translation video/50salads

# overfit NAME KEY LEAST ARGUMENT...: leaves its model in $work/NAME.
overfit() {
  program=$examples/$1
  local whole=$work/$1 broken=$work/$1-broken
  expect 0 --resume --help
  expect 2 --epochs --epochs nan
  expect 0 '"seconds":' "${@:4}" --threads 1 --json --out "$whole"
  within "$2" "$3" 100
  grep -q '^validation,' "$whole/loss.csv"
  grep -q '<polyline' "$whole/loss.svg"
  expect 1 checkpoint.safetensors "${@:4}" --out "$broken" --resume
  expect 0 'updates: 3' "${@:4}" --threads 2 --out "$broken" --stop-after 3
  expect 1 'optimiser = Adam' "${@:4}" --out "$broken" --resume --optimiser sgd
  expect 0 "$2" "${@:4}" --threads 2 --out "$broken" --resume
  cmp "$whole/checkpoint.safetensors" "$broken/checkpoint.safetensors"
  expect 1 "$work/none" --data "$work/none"
}

# Four images of 4 x 4, each with a bright row whose number is its label.
mkdir "$work/idx"
printf '\0\0\10\1\0\0\0\4\0\1\2\3' | tee "$work/idx/t10k-labels-idx1-ubyte" >"$work/idx/train-labels-idx1-ubyte"
images=$work/idx/train-images-idx3-ubyte
{
  printf '\0\0\10\3\0\0\0\4\0\0\0\4\0\0\0\4'
  for row in {0..15}; do if ((row % 5 == 0)); then printf '~~~~'; else printf '\0\0\0\0'; fi; done
} >"$images"
gzip <"$images" >"$work/idx/t10k-images-idx3-ubyte.gz"
overfit train_cnn accuracy 1 --data "$work/idx" --items 4 --batch 4 --epochs 60 --filters 8
expect 0 '["0","1","2","3"]' --out "$work/train_cnn" --predict "$images" --json
expect 0 '"accuracy":1' --items 24 --batch 12 --epochs 30 --filters 8 --json --out "$work/fashion"
expect 1 '28 pixels wide' --out "$work/fashion" --predict "$images"
expect 1 'batches.' --data "$work/idx" --out "$work/fashion" --resume
expect 1 'this run has' --items 24 --batch 12 --epochs 30 --filters 4 --out "$work/fashion" --resume
expect 1 'other training data' --items 4 --batch 4 --epochs 60 --filters 8 --out "$work/train_cnn" --resume
# One other label among many is other data too.
mkdir "$work/relabelled"
ln -s /usr/share/datasets/fashion-mnist/* "$work/relabelled"
labels=$work/relabelled/train-labels-idx1-ubyte
zcat "$labels.gz" >"$labels"
relabelled=(--data "$work/relabelled" --items 640 --filters 1 --stop-after 1 --out "$work/relabelled/run")
expect 0 'updates: 1' "${relabelled[@]}"
printf '\11' | dd of="$labels" bs=1 seek=9 conv=notrunc status=none
expect 1 'other training data' "${relabelled[@]}" --resume
expect 1 'label 3 is 3, but there are 3' --data "$work/idx" --classes 3
expect 1 'no longer finite' --items 24 --batch 4 --filters 4 --optimiser sgd --learning-rate 1e8 --out "$work/diverged"
expect 1 'In this program, lower --learning-rate' --items 240 --batch 2 --filters 4 --optimiser sgd \
  --learning-rate 1e9 --out "$work/diverged"
truncate -s 30 "$work/idx/t10k-images-idx3-ubyte.gz"
expect 1 'cut off' --data "$work/idx"
truncate -s 70 "$images"
expect 1 'promises 4 x 4 x 4 values, but 54' --data "$work/idx"

# Ctrl-C, once the first checkpoint shows that it is training.
env --default-signal=INT "$program" --items 8 --filters 4 --epochs 1e6 --out "$work/stopped" 2>"$work/err" &
until [[ -f $work/stopped/loss.csv ]]; do kill -0 $! && sleep 0.1; done
kill -INT $!
status=0
wait $! || status=$?
((status == 130))
expect 0 updates --items 8 --filters 4 --epochs 1e6 --out "$work/stopped" --resume --stop-after 1

mkdir "$work/wavs"
tar -xzf "$SENNIT_DATA/speech/fsdd.tar.gz" -C "$work/wavs" --wildcards '*/[37]_theo_?.wav' '*/[37]_theo_1[0-3].wav'
tar -czf "$work/wavs.tar.gz" --format=posix --transform "s|^|$(printf %0100d 0)/|" -C "$work/wavs" .
speech=(--items 8 --batch 4 --epochs 60 --hidden 24 --learning-rate 0.02)
overfit train_speech accuracy 1 --data "$work/wavs" "${speech[@]}"
expect 0 '["3","7"]' --out "$work/train_speech" --predict "$work"/wavs/*/[37]_theo_10.wav --json
expect 0 '"accuracy":1' --data "$work/wavs.tar.gz" "${speech[@]}" --out "$work/archive" --json
cmp "$work"/{archive,train_speech}/weights.safetensors
expect 0 '"accuracy":1' --data "$work/wavs" "${speech[@]}" --out "$work/int4" --json --precision int4 \
  --init "$work/train_speech/weights.safetensors"
expect 1 'needs --normalise running' --data "$work/wavs" --init "$work/int4/weights.safetensors" --normalise dataset
expect 0 '["7"]' --out "$work/int4" --predict "$work"/wavs/*/7_theo_10.wav --json
cp "$work"/wavs/*/7_theo_10.wav "$work/wavs/77777777777777777777_long_10.wav"
expect 1 '_long_10.wav: its label needs 39 steps' --data "$work/wavs"
truncate -s 100 "$work/wavs/77777777777777777777_long_10.wav"
expect 1 '_long_10.wav: the chunk "data"' --data "$work/wavs"

overfit train_translation bleu 99 --items 6 --least-count 1 --batch 3 --epochs 60 --hidden 32 --learning-rate 0.02
expect 0 '"bleu":100' --items 2 --hidden 32 --learning-rate 1e-9 --json --out "$work/tuned" \
  --init "$work/train_translation/weights.safetensors"
head -n 1 "$SENNIT_DATA/translation/train.de" | sed 's/^/\xEF\xBB\xBF/; s/$/\r/' >"$work/train.de"
expect 0 "$(head -n 1 "$SENNIT_DATA/translation/train.en")" --out "$work/train_translation" --predict "$work/train.de"
head -n 2 "$SENNIT_DATA/translation/train.en" >"$work/train.en"
expect 1 'it has 1 lines, but' --data "$work"

overfit train_video accuracy 0.9 --items 2 --batch 1 --epochs 20 --hidden 32 --learning-rate 0.02
expect 0 add_oil --out "$work/train_video" --predict "$SENNIT_DATA/video/50salads/train_features.npy"
for missing in speech translation video; do
  program=$examples/train_$missing SENNIT_DATA=$work/none expect 1 "scripts/get-data $missing"
done
expect 1 'not written by train_video' --out "$work/train_cnn" --predict "$images"
mkdir "$work/videos"
ln -s "$(realpath "$SENNIT_DATA")"/video/50salads/*.{npy,tsv} "$work/videos"
printf 'one\r\ntwo' >"$work/videos/classes.txt"
expect 1 'but there are 2 classes' --data "$work/videos"
