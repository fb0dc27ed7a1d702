# prints: reject (replay)
# prints: integrity:  ok
