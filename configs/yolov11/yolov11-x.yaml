__BASE__: [../coco.yaml, hyp.scratch.x.yaml, yolov11-base.yaml, ../auto.yaml]

per_batch_size: 43

network:
  depth_multiple: 1.0
  width_multiple: 1.5
  max_channels: 512
  scale: x
