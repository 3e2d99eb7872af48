"""From a model of whole sequences to a step, which takes a chunk and carries state. It is then lowered like any model.

requests.py, tracing.py, preparing.py       what is to stream, and the source made ready for that
following.py, time_rules/, lengths.py       which axis of each tensor is time, and what cannot stream
step.py, stepping.py, step_rules.py         the step: windows over past positions, and delays where branches join
streams.py, clock.py, state.py              the verbs of those rules; masks for the sequence's ends; the state's tensors
emitter.py, planes.py                       new nodes; 1-D layers as 2-D
record.py, runner.py                        `convlower.stream`; running a step
sequences.py, verifying.py                  the step against its source
"""
