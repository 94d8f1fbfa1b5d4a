"""For each model, the command lines of its suite's own scripts, with configs cut down to the synthetic data.

A recipe takes the suite's checkout, the data, a folder to write in, and the suite's `to_static` option.
"""

from functools import partial
from pathlib import Path

import yaml
from synthetic import CLASSES, SIZE

Stages = dict[str, list[object]]


def clas(config: str, *, root: Path, data: Path, out: Path, to_static: bool) -> Stages:
    settings = ["Global.device=cpu", "Global.epochs=2", f"Global.output_dir={out}"]
    settings += [f"Global.to_static={to_static}", "Global.eval_during_train=False", "Global.save_interval=9"]
    settings += [f"Global.save_inference_dir={out}/exported", f"Infer.infer_imgs={data}/images/0.png"]
    for part, name in ("Train", "train"), ("Eval", "val"):
        loader = f"DataLoader.{part}"
        settings += [f"{loader}.dataset.image_root={data}", f"{loader}.loader.num_workers=0"]
        settings += [
            f"{loader}.dataset.cls_label_path={data}/{name}_classes.txt",
            f"{loader}.sampler.batch_size=4",
        ]
    overriding = lambda settings: [word for setting in settings for word in ("-o", setting)]
    usual = ["-c", f"ppcls/configs/ImageNet/{config}.yaml", *overriding(settings)]
    trained = [*usual, "-o", f"Global.pretrained_model={out}/latest"]
    serving = [f"Global.inference_model_dir={out}/exported", f"Global.infer_imgs={data}/images/0.png"]
    serving += ["Global.use_gpu=False", "Global.enable_benchmark=False", "Global.cpu_num_threads=1"]
    serving += ["PostProcess.Topk.class_id_map_file=ppcls/utils/imagenet1k_label_list.txt"]
    return {
        "train": ["tools/train.py", *usual],
        "evaluate": ["tools/eval.py", *trained],
        "predict": ["tools/infer.py", *trained],
        "export": ["tools/export_model.py", *trained],
        "serve": [
            "deploy/python/predict_cls.py",
            "-c",
            "deploy/configs/inference_cls.yaml",
            *overriding(serving),
        ],
    }


class _AnyTag(yaml.SafeLoader):
    """Reads the tags that stand for a suite's own classes as None."""


_AnyTag.add_multi_constructor("!", lambda *_: None)


def _read(file: Path) -> dict:
    """A config, over those that it is based on."""

    def merged(base: object, own: object) -> object:
        if not (isinstance(base, dict) and isinstance(own, dict)):
            return own
        return base | {key: merged(base.get(key), value) for key, value in own.items()}

    own, whole = yaml.load(file.read_text(encoding="utf-8"), _AnyTag), {}
    bases = own.pop("_base_", None) or own.pop("_BASE_", [])
    for base in [bases] if isinstance(bases, str) else bases:
        whole = merged(whole, _read(file.parent / base))
    return merged(whole, own)


def seg(config: str, *, root: Path, data: Path, out: Path, to_static: bool) -> Stages:
    settings = _read(root / "configs" / f"{config}.yml")
    for name in "train", "val":
        settings[f"{name}_dataset"] = {
            "type": "Dataset",
            "dataset_root": str(data),
            f"{name}_path": f"{data}/{name}_masks.txt",
            "num_classes": CLASSES,
            "mode": name,
            "transforms": [{"type": "Normalize"}],
        }
    model = settings["model"] | {"num_classes": CLASSES, "pretrained": None}
    if "backbone" in model:
        model["backbone"] |= {"pretrained": None}
    settings.pop("test_config", None)
    (out / "config.yml").write_text(yaml.dump(settings | {"model": model, "batch_size": 2, "iters": 8}))
    usual, image = ["--config", out / "config.yml"], ["--image_path", data / "images" / "0.png"]
    trained, on_cpu = [*usual, "--model_path", out / "iter_8" / "model.pdparams"], ["--device", "cpu"]
    switch = ["--to_static_training"] if to_static else []
    serving = ["--config", out / "exported" / "deploy.yaml", "--save_dir", out / "served", "--cpu_threads", 1]
    return {
        "train": ["tools/train.py", *usual, *on_cpu, "--save_dir", out, "--log_iters", 1, *switch],
        "evaluate": ["tools/val.py", *trained, *on_cpu],
        "predict": ["tools/predict.py", *trained, *on_cpu, *image, "--save_dir", out / "predicted"],
        "export": ["tools/export.py", *trained, "--save_dir", out / "exported"],
        "serve": ["deploy/python/infer.py", *serving, *on_cpu, *image],
    }


def _shrunk(node: object) -> object:
    """A reader's settings, with every image size replaced."""
    if isinstance(node, list):
        return list(map(_shrunk, node))
    if not isinstance(node, dict):
        return node
    node = {key: _shrunk(value) for key, value in node.items()}
    for name in {"Resize", "RandomResize", "BatchRandomResize"} & node.keys():
        node[name]["target_size"] = [SIZE, SIZE] if name == "Resize" else [[SIZE, SIZE]]
    if -1 not in node.get("image_shape", [-1]):
        node["image_shape"] = [*node["image_shape"][:-2], SIZE, SIZE]
    return node


def detection(config: str, *options: str, root: Path, data: Path, out: Path, to_static: bool) -> Stages:
    file = root / "configs" / f"{config}.yml"
    theirs, settings = _read(file), {"_BASE_": [str(file)], "num_classes": CLASSES - 1, "epoch": 2}
    for part, name in ("Train", "train"), ("Eval", "val"), ("Test", "val"):
        settings[f"{part}Reader"] = _shrunk(theirs[f"{part}Reader"]) | {
            "batch_size": 2 if name == "train" else 1
        }
        settings[f"{part}Dataset"] = {
            "dataset_dir": str(data),
            "anno_path": f"{name}.json",
            "image_dir": "images",
        }
    settings |= {"eval_size": [SIZE, SIZE]} if "eval_size" in theirs else {}
    settings |= {
        "use_gpu": False,
        "worker_num": 0,
        "log_iter": 1,
        "pretrain_weights": "",
        "save_dir": str(out),
    }
    (out / "config.yml").write_text(yaml.dump(settings | {"weights": f"{out}/model_final.pdparams"}))
    usual, image = ["-c", out / "config.yml", "-o", "print_flops=False", *options], data / "images" / "0.png"
    predicting = [
        "--infer_img",
        image,
        "--visualize",
        False,
        "--save_results",
        True,
    ]  # drawing downloads a font
    serving = ["--model_dir", out / "exported" / "config", "--image_file", image, "--save_images", False]
    return {
        "train": ["tools/train.py", *usual, *(["--to_static"] if to_static else [])],
        "evaluate": ["tools/eval.py", *usual, "--output_eval", out],
        "predict": ["tools/infer.py", *usual, *predicting, "--output_dir", out / "predicted"],
        "export": ["tools/export_model.py", *usual, "--output_dir", out / "exported"],
        "serve": ["deploy/python/infer.py", *serving, "--output_dir", out / "served"],
    }


def science(example: str, *options: str, root: Path, data: Path, out: Path, to_static: bool) -> Stages:
    settings = [f"hydra.run.dir={out}", "++device=cpu", f"++to_static={to_static}", "TRAIN.epochs=8"]
    return {"train": [f"examples/{example}.py", *settings, "TRAIN.iters_per_epoch=1", *options]}


# Few regions, chosen without random numbers.
_FEW_REGIONS = [f"RPNHead.{part}_proposal.post_nms_top_n=16" for part in ("train", "test")]
_FEW_REGIONS += ["RPNHead.rpn_target_assign.use_random=False", "BBoxAssigner.use_random=False", "epoch=1"]
_FEW_REGIONS += ["ResNet.freeze_norm=False", "ResNet.freeze_at=-1"]  # untrained, a frozen network overflows

RECIPES = {
    "PaddleClas": {
        "ResNet18": partial(clas, "ResNet/ResNet18"),
        "PPLCNet_x1_0": partial(clas, "PPLCNet/PPLCNet_x1_0"),
    },
    "PaddleSeg": {
        "PP-LiteSeg": partial(seg, "pp_liteseg/pp_liteseg_stdc1_cityscapes_1024x512_scale0.5_160k"),
        "BiSeNetV2": partial(seg, "bisenet/bisenet_cityscapes_1024x1024_160k"),
    },
    "PaddleDetection": {
        "PP-YOLOE+_s": partial(
            detection, "ppyoloe/ppyoloe_plus_crn_s_80e_coco", "PPYOLOEHead.nms.score_threshold=0.001"
        ),
        "PicoDet_s": partial(
            detection, "picodet/picodet_s_320_coco_lcnet", "PicoHeadV2.nms.score_threshold=0.001"
        ),
        "YOLOv3_MobileNetV1": partial(detection, "yolov3/yolov3_mobilenet_v1_270e_coco"),
        "PP-YOLO_r18": partial(detection, "ppyolo/ppyolo_r18vd_coco", "PPYOLOFPN.drop_block=False"),
        "Faster_R-CNN_r34": partial(detection, "faster_rcnn/faster_rcnn_r34_fpn_1x_coco", *_FEW_REGIONS),
    },
    "PaddleScience": {
        "euler_beam": partial(science, "euler_beam/euler_beam"),
        "laplace2d": partial(science, "laplace/laplace2d"),
        "ldc2d_steady": partial(science, "ldc/ldc2d_steady_Re10"),
        "volterra_ide": partial(science, "ide/volterra_ide"),
        "viv": partial(science, "fsi/viv", "VIV_DATA_PATH=examples/fsi/VIV_Training_Neta100.mat"),
        "helmholtz3d": partial(science, "spinn/helmholtz3d", "TRAIN.nc=16", "EVAL.nc=16"),
    },
}
