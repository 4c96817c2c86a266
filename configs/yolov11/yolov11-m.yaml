__BASE__: [../coco.yaml, hyp.scratch.m.yaml, yolov11-base.yaml, ../auto.yaml]

per_batch_size: 108

network:
  depth_multiple: 0.5
  width_multiple: 1.0
  max_channels: 512
  scale: m
