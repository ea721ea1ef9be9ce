background: [edgewise serve words.py:graph]
