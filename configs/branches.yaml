# A model in a file: ONNX or, as here, a text program. Paths are taken from this file's folder.
version: 1
model: branches.braid
mode: threads
streams: 2
output_dir: ../out
