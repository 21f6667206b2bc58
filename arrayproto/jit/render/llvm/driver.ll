; The loop that every thread runs for a job: claim a chunk, run its boxes, and repeat.
; It returns 1 when the chunks have run out, and 0 after `allowance` of them.

%Job = type {
  i64, ; 0: the next chunk to claim
  i64, ; 1: chunks finished
  i64, ; 2: floating-point status
  i64, ; 3: whether to skip the remaining chunks
  i64, ; 4: chunks in all
  ptr, ; 5: the first row of each chunk, and the end of the last
  ptr, ; 6: rows, each the number of a kernel and then a box
  i64, ; 7: words in a row
  ptr, ; 8: a function that returns and clears the floating-point status
  ptr, ; 9: a function that yields the processor
  [0 x { ptr, ptr }] ; 10: kernels and their frames
}

define i64 @kernel(ptr %job, ptr %scratch, i64 %allowance, i64 %waits) nounwind {
entry:
  %finished_at = getelementptr %Job, ptr %job, i64 0, i32 1
  %status_at = getelementptr %Job, ptr %job, i64 0, i32 2
  %cancelled_at = getelementptr %Job, ptr %job, i64 0, i32 3
  %chunks_at = getelementptr %Job, ptr %job, i64 0, i32 4
  %starts_at = getelementptr %Job, ptr %job, i64 0, i32 5
  %rows_at = getelementptr %Job, ptr %job, i64 0, i32 6
  %row_words_at = getelementptr %Job, ptr %job, i64 0, i32 7
  %take_status_at = getelementptr %Job, ptr %job, i64 0, i32 8
  %yield_at = getelementptr %Job, ptr %job, i64 0, i32 9
  %chunks = load i64, ptr %chunks_at
  %starts = load ptr, ptr %starts_at
  %rows = load ptr, ptr %rows_at
  %row_words = load i64, ptr %row_words_at
  %take_status = load ptr, ptr %take_status_at
  %yield = load ptr, ptr %yield_at
  %stale_status = call i32 %take_status()
  br label %claim

claim:
  %allowed = phi i64 [ %allowance, %entry ], [ %still_allowed, %finish ]
  %chunk = atomicrmw add ptr %job, i64 1 seq_cst
  %exists = icmp slt i64 %chunk, %chunks
  br i1 %exists, label %begin, label %ran_out

begin:
  %first_at = getelementptr i64, ptr %starts, i64 %chunk
  %end_at = getelementptr i64, ptr %first_at, i64 1
  %first = load i64, ptr %first_at
  %end = load i64, ptr %end_at
  %cancelled = load atomic i64, ptr %cancelled_at monotonic, align 8
  %skips = icmp ne i64 %cancelled, 0
  br i1 %skips, label %finish, label %run

run:
  %row = phi i64 [ %first, %begin ], [ %next_row, %run ]
  %word = mul i64 %row, %row_words
  %which_at = getelementptr i64, ptr %rows, i64 %word
  %box = getelementptr i64, ptr %which_at, i64 1
  %which = load i64, ptr %which_at
  %function_at = getelementptr %Job, ptr %job, i64 0, i32 10, i64 %which, i32 0
  %frame_at = getelementptr %Job, ptr %job, i64 0, i32 10, i64 %which, i32 1
  %function = load ptr, ptr %function_at
  %frame = load ptr, ptr %frame_at
  %status = call i64 %function(ptr %frame, ptr %box, ptr %scratch, ptr %take_status)
  %earlier_status = atomicrmw or ptr %status_at, i64 %status seq_cst
  %next_row = add i64 %row, 1
  %more_rows = icmp slt i64 %next_row, %end
  br i1 %more_rows, label %run, label %finish

finish:
  fence seq_cst ; streamed stores must land before the chunk counts as finished
  %earlier_finished = atomicrmw add ptr %finished_at, i64 1 seq_cst
  %still_allowed = sub i64 %allowed, 1
  %pauses = icmp eq i64 %still_allowed, 0
  br i1 %pauses, label %pause, label %claim

pause:
  ret i64 0

ran_out:
  %is_waiting = icmp ne i64 %waits, 0
  br i1 %is_waiting, label %check, label %done

check:
  %finished = load atomic i64, ptr %finished_at acquire, align 8
  %unfinished = icmp slt i64 %finished, %chunks
  br i1 %unfinished, label %wait, label %done

wait:
  %yielded = call i32 %yield()
  br label %check

done:
  ret i64 1
}
