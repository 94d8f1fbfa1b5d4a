; Decides, for each graph, whether its small kernels are shared among threads. See thread_tuning.py.
; A graph's record: the count of its calls, its choice (1 is to share), and for each choice the nanoseconds and the
; work so far, as doubles. A call's state: its start, its place in the period, its choice, and its work so far.
; Threads may race on a record, which can only spoil a choice.

%Record = type { i64, i64, [2 x double], [2 x double] }
%Call = type { i64, i64, i64, i64 }

define void @sharing_begin(ptr %record, ptr %call) {
  %count = load i64, ptr %record
  %next = add i64 %count, 1
  store i64 %next, ptr %record
  %moved = add i64 %count, $first_place
  %place = urem i64 %moved, $period
  %is_trial = icmp ult i64 %place, $trial
  %flip = zext i1 %is_trial to i64
  %usual_at = getelementptr %Record, ptr %record, i64 0, i32 1
  %usual = load i64, ptr %usual_at
  %choice = xor i64 %usual, %flip
  %start = call i64 @now()
  %timed = insertvalue %Call zeroinitializer, i64 %start, 0
  %placed = insertvalue %Call %timed, i64 %place, 1
  %state = insertvalue %Call %placed, i64 %choice, 2
  store %Call %state, ptr %call
  ret void
}

; `run_all`, for a kernel of such a call.
define i64 @sharing_run(ptr %call, ptr %tag, ptr %args, i64 %units, i64 %work) {
  %total_at = getelementptr %Call, ptr %call, i64 0, i32 3
  %before = load i64, ptr %total_at
  %total = add i64 %before, %work
  store i64 %total, ptr %total_at
  %choice_at = getelementptr %Call, ptr %call, i64 0, i32 2
  %choice = load i64, ptr %choice_at
  %shares = icmp ne i64 %choice, 0
  %factor = select i1 %shares, i64 $boost, i64 1
  %claimed = mul i64 %work, %factor
  %status = tail call i64 @run_all(ptr %tag, ptr %args, i64 %units, i64 %claimed)
  ret i64 %status
}

define internal void @add_to(ptr %total, i64 %more) alwaysinline {
  %before = load double, ptr %total
  %real = sitofp i64 %more to double
  %after = fadd double %before, %real
  store double %after, ptr %total
  ret void
}

define void @sharing_end(ptr %record, ptr %call) {
entry:
  %state = load %Call, ptr %call
  %place = extractvalue %Call %state, 1
  %since_trial = sub i64 %place, $trial
  %trial_is_new = icmp ult i64 %place, $settling
  %usual_is_new = icmp ult i64 %since_trial, $settling
  %is_new = or i1 %trial_is_new, %usual_is_new
  br i1 %is_new, label %done, label %count
count:
  %start = extractvalue %Call %state, 0
  %choice = extractvalue %Call %state, 2
  %work = extractvalue %Call %state, 3
  %end = call i64 @now()
  %time = sub i64 %end, %start
  %time_at = getelementptr %Record, ptr %record, i64 0, i32 2, i64 %choice
  %work_at = getelementptr %Record, ptr %record, i64 0, i32 3, i64 %choice
  call void @add_to(ptr %time_at, i64 %time)
  call void @add_to(ptr %work_at, i64 %work)
  %ends_trial = icmp eq i64 %since_trial, -1
  br i1 %ends_trial, label %choose, label %done
choose:
  %old = load %Record, ptr %record
  %time_alone = extractvalue %Record %old, 2, 0
  %time_shared = extractvalue %Record %old, 2, 1
  %work_alone = extractvalue %Record %old, 3, 0
  %work_shared = extractvalue %Record %old, 3, 1
  %alone = fdiv double %time_alone, %work_alone
  %shared = fdiv double %time_shared, %work_shared
  %enough = fmul double %alone, $most_share
  %pays = fcmp olt double %shared, %enough
  %usual = zext i1 %pays to i64
  %calls = extractvalue %Record %old, 0
  %counted = insertvalue %Record zeroinitializer, i64 %calls, 0
  %new = insertvalue %Record %counted, i64 %usual, 1
  store %Record %new, ptr %record
  br label %done
done:
  ret void
}
