# The threaded pipeline, then a small buffer that uses each batch several times.
defaults: [threaded, _self_]

name: circular
buffer_batches: 4  # batches held (N)
uses: 2            # updates on each batch, the fresh one included (K)
