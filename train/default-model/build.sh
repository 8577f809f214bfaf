#!/usr/bin/env bash
# Makes a new default model, in place of the shipped bundle: build.sh DATA WORK [STEP...]
#
# DATA holds the folders below; docs/training.md gives their sources, and what each step does. With no STEP, it takes
# those that made the shipped bundle. A step that was cut off carries on when it is run again.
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

stage() { # RUN START OPTION...; the packs lack the held-back images, on which `ship-gpu` fits the thresholds
    train "$work/unpacked" "$1" separable-unet-edge --init "$work/$2" --compile --set holdout_fraction=0 "${@:3}"
}

from_scratch() { # RUN NETWORK OPTION...
    train "$work/unpacked" "$1" "$2" --minutes 7 --loaders 3 --set holdout_fraction=0.03 --set screen=false \
        --set consistency=0 --set mine_epochs=0 --set repeats=4 --set batch=64 --set lr=4e-3 "${@:3}"
}

ship() { # RUN; the range has 10 m imagery enlarged threefold, which finds half as many ships again
    python -m hullwatch export "$work/$1" -o "$repo/$bundle" --name separable-unet-edge --gsd-range 0.1 3.3
}

for step in ${*:-start cpu ship-cpu}; do
    case $step in
    start)
        mkdir -p "$work/start"
        git -C "$repo" archive "$start_commit:$bundle" | tar -x -C "$work/start"
        ;;
    cpu)
        train "$data" cpu separable-unet-edge-small --init "$work/start" --compile --set epoch_crops=88000 \
            --set batch=16 --set repeats=1 --set freeze_stem=true --set p_weather=0.2 --set lr=5e-4 --set cache_mb=5000
        ;;
    ship-cpu) ship cpu ;;
    pack)
        python -m hullwatch_train pack "${folders[@]/#/$data/}" -o "$work/packs" --parts 4 --mb 51.5 \
            --recipe "$here/recipe.toml" --model "$work/start"
        ;;
    unpack) python -m hullwatch_train unpack "$work"/packs/*.zip -o "$work/unpacked" ;;
    stage-1) stage stage-1 start --seed 1 --minutes 5.5 ;;
    stage-2) stage stage-2 stage-1 --seed 2 --minutes 9 --set lr=2e-3 ;;
    ship-gpu) # One step that changes no weight; the thresholds are then fitted on the held-back images, uncompressed.
        train "$data" fitted separable-unet-edge --init "$work/stage-2" --set lr=0 --set freeze_norm=true \
            --set mine_epochs=0 --set batch=2 --set epoch_crops=2 --set cache_mb=0
        ship fitted
        ;;
    mvsegnet-slim | separable-unet) from_scratch "$step" "$step" --compile --teacher "$work/stage-2" ;;
    *-untaught) from_scratch "$step" "${step%-untaught}" --compile ;;
    mvsegnet) from_scratch mvsegnet mvsegnet --teacher "$work/stage-2" --set batch=16 --set lr=2e-3 ;;
    *) echo "no step is named $step" >&2 && exit 2 ;;
    esac
done
