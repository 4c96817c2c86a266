__BASE__: [../coco.yaml, hyp.scratch.s.yaml, yolov11-base.yaml, ../auto.yaml]

per_batch_size: 128

network:
  depth_multiple: 0.5
  width_multiple: 0.5
  max_channels: 1024
  scale: s
