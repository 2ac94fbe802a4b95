"""Writes small images of each kind, and the pixels that Pillow and torchvision make of them."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from torchvision import transforms as T

HERE = Path(__file__).parent


def picture() -> Image.Image:
    """Returns gradients with sharp edges of colour, and odd sides."""
    y, x = np.mgrid[:29, :43]
    channels = [6 * x, 255 * ((x // 7 + y // 5) % 2), 255 - 9 * y, 255 * (x > 9)]
    return Image.fromarray(np.stack(channels, -1).astype(np.uint8))


def turned(orientation: int) -> dict[str, Any]:
    exif = Image.Exif()
    exif[0x0112] = orientation
    return {"exif": exif}


def main() -> None:
    rgba = picture()
    rgb = rgba.convert("RGB")
    files: dict[str, tuple[Image.Image, dict[str, Any]]] = {
        "420.jpg": (rgb, {}),
        "422.jpg": (rgb, {"subsampling": 1}),
        "444.jpg": (rgb, {"subsampling": 0}),
        "progressive.jpg": (rgb, {"progressive": True}),
        "grey.jpg": (rgb.convert("L"), {}),
        "cmyk.jpg": (rgb.convert("CMYK"), {}),
        "turned.jpg": (rgb, turned(6)),
        "rgb.png": (rgb, {}),
        "alpha.png": (rgba, {}),
        "grey-alpha.png": (rgba.convert("LA"), {}),
        "palette.png": (rgba.quantize(16), {}),
        "bits.png": (rgb.convert("1"), {}),
        "lossy.webp": (rgb, {}),
        "alpha.webp": (rgba, {}),
        "lossless.webp": (rgb, {"lossless": True}),
        "turned.webp": (rgb, {"lossless": True, **turned(8)}),
        "frames.gif": (rgb.quantize(16), {"save_all": True, "append_images": [rgb.rotate(180)]}),
        "palette.bmp": (rgb.quantize(16), {}),
        "turned.tif": (rgb.convert("L"), {"compression": "tiff_lzw", **turned(3)}),
        **{f"turned{i}.png": (rgb.crop((5, 3, 10, 6)), turned(i)) for i in range(1, 9)},
    }
    arrays: dict[str, Any] = {}
    (HERE / "kinds").mkdir(exist_ok=True)
    for name, (image, options) in files.items():
        image.save(HERE / "kinds" / name, **options)
        arrays[name] = np.asarray(ImageOps.exif_transpose(Image.open(HERE / "kinds" / name)).convert("RGB"))
    for name, steps in {
        "resize": [T.Resize(13)],
        "enlarge and crop": [T.Resize(40), T.CenterCrop((11, 14))],
        "crop and stretch": [T.CenterCrop((20, 18)), T.Resize((7, 23))],
        "twice": [T.Resize(20), T.Resize((9, 9))],
        "border": [T.CenterCrop((34, 6)), T.Resize((12, 6)), T.CenterCrop((15, 9))],
        "recipe": [T.Resize(16), T.CenterCrop(14)],
        "grey": [T.Resize(13), T.Grayscale()],
    }.items():
        arrays[name] = T.Compose([*steps, T.ToTensor()])(rgb).numpy()
    normalize = T.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    arrays["normalize"] = T.Compose([T.Resize(5), T.ToTensor(), normalize])(rgb).numpy()
    np.savez_compressed(HERE / "expected.npz", **arrays)


if __name__ == "__main__":
    main()
