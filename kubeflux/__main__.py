from kubeflux.cli import main

main()
