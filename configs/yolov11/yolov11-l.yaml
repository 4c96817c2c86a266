__BASE__: [../coco.yaml, hyp.scratch.l.yaml, yolov11-base.yaml, ../auto.yaml]

per_batch_size: 64

network:
  depth_multiple: 1.0
  width_multiple: 1.0
  max_channels: 512
  scale: l
