"""The peer: YOLO26n-obb with sliced inference. It is AGPL, so it runs in a Python environment of its own."""
