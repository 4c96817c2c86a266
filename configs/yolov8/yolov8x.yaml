__BASE__: [../coco.yaml, hyp.scratch.high.yaml, yolov8-base.yaml, ../auto.yaml]

per_batch_size: 16

network:
  depth_multiple: 1.0
  width_multiple: 1.25
  max_channels: 512
