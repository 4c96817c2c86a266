__BASE__: [../coco.yaml, hyp.scratch.n.yaml, yolov11-base.yaml, ../auto.yaml]

per_batch_size: 128

network:
  depth_multiple: 0.5
  width_multiple: 0.25
  max_channels: 1024
  scale: n
