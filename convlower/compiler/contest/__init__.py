"""`--vendor`: the source and several lowerings of it go before the vendor's compiler, and the best is kept."""
