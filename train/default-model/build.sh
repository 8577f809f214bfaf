#!/usr/bin/env bash
# Makes a new default model, in place of the shipped bundle: build.sh DATA WORK [STEP...]
#
# DATA holds the folders below; docs/training.md gives their sources. With no STEP, all run in turn. `stage-1` and
# `stage-2` need a GPU, and only WORK/packs and WORK/start, so they can run on a box that has neither DATA nor GDAL.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
repo=$here/../..
data=$(realpath -m "$1") work=$(realpath -m "$2")
shift 2
export PYTHONPATH=$repo/runtime:$repo/train:$repo/export${PYTHONPATH:+:$PYTHONPATH}

folders=(harbours open-sea masati airbus-train google-earth naval planet aircraft drone sentinel2-train land)
bundle=runtime/hullwatch/models/separable-unet-edge
start_commit=997a95a
terms="Also trained on MASATI (research only), the Airbus Ship Detection Challenge (Kaggle's rules), and Google Earth, Planet and other imagery whose terms are not stated."

train() { # FOLDER RUN NETWORK OPTION...
    python -m hullwatch_train train "${folders[@]/#/$1/}" -o "$work/$2" --resume --model "$3" \
        --recipe "$here/recipe.toml" --gsd-range 0.1 10 --terms "$terms" "${@:4}" ${TRAIN_OPTIONS:-}
}

stage() { # RUN START OPTION...; the packs lack the held-back images, on which `ship` fits the thresholds
    train "$work/unpacked" "$1" separable-unet-edge --init "$work/$2" --compile --set holdout_fraction=0 "${@:3}"
}

from_scratch() { # RUN NETWORK OPTION...
    train "$work/unpacked" "$1" "$2" --minutes 7 --loaders 3 --set holdout_fraction=0.03 --set screen=false \
        --set consistency=0 --set mine_epochs=0 --set repeats=4 --set batch=64 --set lr=4e-3 "${@:3}"
}

for step in ${*:-pack unpack stage-1 stage-2 ship}; do
    case $step in
    pack)
        mkdir -p "$work/start"
        git -C "$repo" archive "$start_commit:$bundle" | tar -x -C "$work/start"
        python -m hullwatch_train pack "${folders[@]/#/$data/}" -o "$work/packs" --parts 4 --mb 51.5 \
            --recipe "$here/recipe.toml" --model "$work/start"
        ;;
    unpack) python -m hullwatch_train unpack "$work"/packs/*.zip -o "$work/unpacked" ;;
    stage-1) stage stage-1 start --seed 1 --minutes 5.5 ;;
    stage-2) stage stage-2 stage-1 --seed 2 --minutes 9 --set lr=2e-3 ;;
    mvsegnet-slim | separable-unet) from_scratch "$step" "$step" --compile --teacher "$work/stage-2" ;;
    *-untaught) from_scratch "$step" "${step%-untaught}" --compile ;;
    mvsegnet) from_scratch mvsegnet mvsegnet --teacher "$work/stage-2" --set batch=16 --set lr=2e-3 ;;
    ship) # One step that changes no weight; the thresholds are then fitted on the held-back images, uncompressed.
        train "$data" fitted separable-unet-edge --init "$work/stage-2" --set lr=0 \
            --set freeze_norm=true --set mine_epochs=0 --set batch=2 --set epoch_crops=2 --set cache_mb=0
        python -m hullwatch export "$work/fitted" -o "$repo/$bundle"
        ;;
    *) echo "no step is named $step" >&2 && exit 2 ;;
    esac
done
