"""Names what a photograph shows, with a ResNet from the timm collection captured as one graph.

The weights come from the Hugging Face hub, or from a folder with the same two files.
"""

import argparse
import json
import sys
import time
from pathlib import Path

from huggingface_hub import snapshot_download
from PIL import Image
from safetensors.numpy import load_file
from sklearn.datasets import load_sample_image

import oarlock as paddle
from oarlock.vision import models, transforms

MODEL = "timm/resnet50.a1_in1k"
LABELS = "microsoft/resnet-50"  # timm's files have no class names; this model's config.json has ImageNet's
BUNDLED = ("china.jpg", "flower.jpg")  # scikit-learn's photographs
ARCHITECTURES = ("resnet18", "resnet34", "resnet50", "resnet101", "resnet152")


def folder_of(name, *files):
    return Path(name if Path(name).is_dir() else snapshot_download(name, allow_patterns=list(files)))


def read_config(folder):
    return json.loads((folder / "config.json").read_text(encoding="utf-8"))


def load(name):
    """The model, and the function that prepares a picture for it."""
    folder = folder_of(name, "config.json", "model.safetensors")
    config, stored = read_config(folder), load_file(folder / "model.safetensors")
    if config.get("architecture") not in ARCHITECTURES:
        raise ValueError(f"{name} is a {config.get('architecture')}, not one of {', '.join(ARCHITECTURES)}")
    model = getattr(models, config["architecture"])(num_classes=config["num_classes"])
    stored["fc.weight"] = stored["fc.weight"].T  # PyTorch keeps it as [out, in]
    in_timm = lambda key: key.replace("._mean", ".running_mean").replace("._variance", ".running_var")
    model.set_state_dict({key: stored[in_timm(key)] for key in model.state_dict()})
    model.eval()

    recipe = config["pretrained_cfg"]
    side = recipe["input_size"][-1]
    steps = [
        transforms.Resize(int(side / recipe["crop_pct"]), recipe["interpolation"]),
        transforms.CenterCrop(side),
        transforms.ToTensor(),
        transforms.Normalize(recipe["mean"], recipe["std"]),
    ]
    return model, transforms.Compose(steps)


def read_photo(name):
    if name in BUNDLED and not Path(name).exists():
        return Image.fromarray(load_sample_image(name))
    with Image.open(name) as photo:
        return photo.convert("RGB")


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", nargs="*", default=BUNDLED, help="by default, two from scikit-learn")
    parser.add_argument("--model", default=MODEL, help="a name on the hub, or a folder")
    parser.add_argument("--labels", default=LABELS, help="a model or folder whose config.json has id2label")
    parser.add_argument("--eager", action="store_true", help="classify without to_static")
    options = parser.parse_args(argv)

    photos = [read_photo(name) for name in options.photos]
    model, prepare = load(options.model)
    labels = read_config(folder_of(options.labels, "config.json"))["id2label"]
    if len(labels) != model.num_classes:
        parser.error(f"{options.labels} names {len(labels)} classes, but the model has {model.num_classes}")

    @paddle.no_grad()
    def chances(pixels):
        return paddle.nn.functional.softmax(model(pixels.unsqueeze(0))[0])

    if not options.eager:
        chances = paddle.jit.to_static(chances, full_graph=True)

    chances(prepare(photos[0]))  # compiles
    for name, photo in zip(options.photos, photos):
        pixels, start = prepare(photo), time.perf_counter()
        best, classes = chances(pixels).topk(min(3, len(labels)))
        print(f"{name}, in {(time.perf_counter() - start) * 1e3:.0f} ms:")
        for chance, number in zip(best.tolist(), classes.tolist()):
            print(f"  {chance:6.1%}  {labels[str(number)]}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
