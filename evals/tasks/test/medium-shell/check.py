from pathlib import Path

from evals.checks import original, text

PLACES = {
    "sorted/2024-03": ["2024-03-09 rent.txt", "scan_20240317.txt"],
    "sorted/2023-12": ["tax return 2023-12-30 final.txt", "20231201.txt"],
    "sorted/2024-11": ["memo-2024-11-02.md"],
    "inbox": ["todo.txt", "ticket 4471.txt", "budget 2024.txt"],
}
for folder, names in PLACES.items():
    # "sorted/" may be read as beside the inbox or inside it.
    place = Path(folder) if Path(folder).is_dir() else Path("inbox", folder)
    assert sorted(path.name for path in place.iterdir() if path.is_file()) == sorted(names), folder
    for name in names:
        assert text(place / name) == original(f"inbox/{name}")
