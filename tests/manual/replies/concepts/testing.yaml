replies: [The barn owl.]
