"""Paddle 3's exported models: a program in its IR (PIR) as `.json`, and the parameters as `.pdiparams`.

program.py, parameters.py   the two files as records
translating.py              a program as a closed function, by a table of Paddle's ops
tracing.py                  the graph that it fills, with its branches and loops
writing/                    a closed function as a program
"""
