"""Labels and predictions: boxes, polygons, and the container that holds them."""
