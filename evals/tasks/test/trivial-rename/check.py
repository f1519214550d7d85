from evals.checks import holds, word_gone

holds("from temperature import *; assert (to_fahrenheit(100), to_kelvin(0)) == (212, 273.15)")
word_gone("conv", "temperature.py")
