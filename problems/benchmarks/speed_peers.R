# R's peers, as a server for speed_race.py. Arrays travel as files of doubles, column by column.

peers <- list(
  glmnet = function(tol) {
    fit <- glmnet::glmnet(
      case$F, case$y, if (case$family == "bernoulli") "binomial" else case$family,
      alpha = case$alpha, lambda = case$strengths, standardize = FALSE, intercept = FALSE,
      control = list(thresh = tol, maxit = 1e8, fdev = 0, devmax = 1)
    )
    fit$beta[, tail(seq_len(ncol(fit$beta)), case$wanted)]
  },
  quantreg = function(tol) quantreg::rq.fit.pfn(case$F, case$y, 0.5, eps = tol)$coefficients,
  mixsqp = function(tol) {
    # Its low-rank approximation is tried first, and then dropped.
    control <- list(convtol.sqp = tol, tol.svd = if (tol > 1e-7) 1e-6 else 0, verbose = FALSE)
    mixsqp::mixsqp(case$F, log = TRUE, control = control)$x
  }
)

read_case <- function(folder, peer, family, columns) {
  if (!requireNamespace(peer, quietly = TRUE)) stop("not installed")
  paths <- list.files(folder, full.names = TRUE)
  case <- setNames(lapply(paths, function(path) readBin(path, "double", file.size(path) / 8)), basename(paths))
  case$F <- if (is.null(case$entries)) {
    matrix(case$F, ncol = columns)
  } else {
    Matrix::sparseMatrix(case$rows + 1, p = case$starts, x = case$entries, dims = c(length(case$y), columns))
  }
  c(case, peer = peer, family = family)
}

requests <- file("stdin", "r")
while (length(line <- readLines(requests, 1))) {
  words <- strsplit(line, "\t")[[1]]
  reply <- tryCatch(
    {
      switch(words[1],
        load = case <- read_case(words[2], words[3], words[4], as.integer(words[5])),
        solve = weights <- suppressWarnings(peers[[case$peer]](as.numeric(words[2]))),
        save = writeBin(as.vector(as.matrix(weights)), words[2])
      )
      "ok"
    },
    error = function(error) gsub("\n", " ", conditionMessage(error))
  )
  cat(reply, "\n")
  flush(stdout())
}
