tile_layer(passes tile_ir)
