# A network of four convolutions, which compiles in a moment, with the YOLOv5 recipes' loss and augmentation.
__BASE__: [hyp.scratch-low.yaml]

device_target: CPU
img_size: 64
per_batch_size: 4
epochs: 2
log_interval: 2
plots: false

optimizer:
  warmup_epochs: 1
  min_warmup_step: 0

data:
  num_parallel_workers: 0

network:
  model_name: yolov5
  depth_multiple: 1
  width_multiple: 1
  stride: [8, 16]
  anchors: [[10, 10, 16, 16], [22, 22, 30, 30]]
  backbone:
    - [-1, 1, ConvNormAct, [8, 5, 4]]
    - [-1, 1, ConvNormAct, [16, 3, 2]]
  head:
    - [-1, 1, ConvNormAct, [16, 3, 2]]
    - [[1, 2], 1, YOLOv5Head, [nc, anchors, stride]]
