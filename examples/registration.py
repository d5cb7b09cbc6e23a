"""Redraw the pictures of the guide to registration."""

from pictures import DATA, IMAGES, geodesica
from PIL import Image

if __name__ == "__main__":
    points = DATA / "points"
    first, second = sorted((points / "afids_oasis").glob("*.fcsv"))[:2]
    geodesica("register", "points", first, second, "--robust", "--plot", IMAGES / "landmarks.png")
    globins = points / "d1mbaa_.pdb", points / "d1ecaa_.pdb"
    geodesica("register", "surfaces", *globins, "--plot", IMAGES / "globins.png")
    Image.open(IMAGES / "globins.png").convert("RGB").quantize().save(IMAGES / "globins.png")  # a third of the size
