"""Episode stores, and the Grain pipeline that draws training clips from them."""
