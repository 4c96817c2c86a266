__BASE__: [../coco.yaml, hyp.scratch.low.yaml, yolov8-base.yaml, ../auto.yaml]

per_batch_size: 16

network:
  depth_multiple: 0.33
  width_multiple: 0.25
  max_channels: 1024
