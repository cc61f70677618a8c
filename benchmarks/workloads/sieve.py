def main(args):
    limit = 600000
    prime = [True] * limit
    for n in range(2, 775):
        if prime[n]:
            for multiple in range(n * n, limit, n):
                prime[multiple] = False
    return len([n for n in range(2, limit) if prime[n]])
