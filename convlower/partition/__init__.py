"""Sharing a model between the NPU and the host: where to cut it, and the chain of parts that results.

source.py, stages.py, mincut.py     the source's nodes, and the part that each goes to
requests.py, joins.py               cuts that the user asks for, and those that 8 bits call for
adapting.py                         parts that take and give tensors in other shapes than the source's
manifest.py, folder.py, chain.py    the chain as it is stored and run
verifying.py                        the chain against its source
"""
