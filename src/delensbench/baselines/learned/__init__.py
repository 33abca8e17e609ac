"""`learned`: a few unrolled steps towards φ, whose weights are fitted to the true φ of training skies."""
