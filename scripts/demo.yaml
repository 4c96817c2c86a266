# YOLOv5n on the demo's shapes, sized for a few minutes on two CPU cores.
__BASE__: [yolov5n.yaml]

device_target: CPU
img_size: 96
per_batch_size: 8
epochs: 7
run_eval: true
run_eval_interval: 4

optimizer:
  optimizer: adamw  # on images this small, Muon would take longer than the network
  lr_init: 0.005

loss:
  obj: 0.2
  cls: 0.1

data:
  train_transforms:
    - {func_name: random_perspective, translate: 0.1, scale: 0.2}
    - {func_name: hsv_augment, hgain: 0.015, sgain: 0.4, vgain: 0.2}
    - {func_name: fliplr, prob: 0.5}
