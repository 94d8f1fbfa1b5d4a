"""One tiny data set of coloured rectangles, labelled for classification, segmentation and detection."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

SIZE, IMAGES, CLASSES = 192, 16, 5


def write(folder: Path) -> None:
    """The lists called `train` have all the images, and those called `val` four."""
    rng, lines, coco = (
        np.random.default_rng(0),
        {"classes": [], "masks": []},
        {"images": [], "annotations": []},
    )
    for name in "images", "masks":
        (folder / name).mkdir(parents=True, exist_ok=True)
    for number in range(IMAGES):
        image, mask = rng.integers(0, 90, (SIZE, SIZE, 3), np.uint8), np.zeros((SIZE, SIZE), np.uint8)
        for _ in range(2 + number % 2):
            label, (x, y), (w, h) = (
                int(rng.integers(1, CLASSES)),
                *rng.integers([[0], [40]], SIZE // 2, (2, 2)).tolist(),
            )
            image[y : y + h, x : x + w, label % 3] += 40 * label
            mask[y : y + h, x : x + w] = label
            x, y = x + rng.random(), y + rng.random()  # so that no two anchors are equally near
            outline = [x, y, x + w, y, x + w, y + h, x, y + h]
            box = {"bbox": [x, y, w, h], "area": w * h, "segmentation": [outline], "iscrowd": 0}
            coco["annotations"].append(
                box | {"id": len(coco["annotations"]) + 1, "image_id": number, "category_id": label}
            )
        Image.fromarray(image).save(folder / "images" / f"{number}.png")
        Image.fromarray(mask).save(folder / "masks" / f"{number}.png")
        coco["images"].append({"id": number, "file_name": f"{number}.png", "width": SIZE, "height": SIZE})
        lines["classes"].append(f"images/{number}.png {label}\n")
        lines["masks"].append(f"images/{number}.png masks/{number}.png\n")
    categories = [{"id": label, "name": f"kind{label}"} for label in range(1, CLASSES)]
    for part, count in ("train", IMAGES), ("val", 4):
        for name, rows in lines.items():
            (folder / f"{part}_{name}.txt").write_text("".join(rows[:count]))
        boxes = [box for box in coco["annotations"] if box["image_id"] < count]
        listed = {
            "info": {},
            "images": coco["images"][:count],
            "annotations": boxes,
            "categories": categories,
        }
        (folder / f"{part}.json").write_text(json.dumps(listed))
