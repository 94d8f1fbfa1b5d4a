; Runs a row of launches from a table: see scripts.py.

define internal i64 @script_value(ptr %pair, ptr %addresses, ptr %locals) alwaysinline {
  %base = load i64, ptr %pair
  %offset_at = getelementptr i64, ptr %pair, i64 1
  %offset = load i64, ptr %offset_at
  %is_local = trunc i64 %base to i1
  %bases = select i1 %is_local, ptr %locals, ptr %addresses
  %place = lshr i64 %base, 1
  %start_at = getelementptr i64, ptr %bases, i64 %place
  %start = load i64, ptr %start_at
  %value = add i64 %start, %offset
  ret i64 %value
}

; %values has room for those of any launch. %timing is null unless the graph times itself. Gives 1 for a fault.
define i64 @run_script(ptr %script, ptr %kernels, ptr %addresses, ptr %locals, ptr %values, ptr %timing) {
entry:
  %work_at = getelementptr i64, ptr %values, i64 1
  %args = getelementptr i64, ptr %values, i64 2
  br label %look
look:
  %launch = phi ptr [%script, %entry], [%pair, %judge]
  %count = load i64, ptr %launch
  %first_pair = getelementptr i64, ptr %launch, i64 4
  %is_end = icmp eq i64 %count, 0
  br i1 %is_end, label %done, label %test
test:
  %at = phi i64 [0, %look], [%next, %put]
  %pair = getelementptr [2 x i64], ptr %first_pair, i64 %at
  %more = icmp slt i64 %at, %count
  br i1 %more, label %put, label %ready
put:
  %value = call i64 @script_value(ptr %pair, ptr %addresses, ptr %locals)
  %value_at = getelementptr i64, ptr %values, i64 %at
  store i64 %value, ptr %value_at
  %next = add i64 %at, 1
  br label %test
ready:
  %head = load [4 x i64], ptr %launch
  %number = extractvalue [4 x i64] %head, 1
  %is_small = extractvalue [4 x i64] %head, 2
  %may_fault = extractvalue [4 x i64] %head, 3
  %tag = getelementptr i64, ptr %kernels, i64 %number
  %units = load i64, ptr %values
  %work = load i64, ptr %work_at
  %stays = icmp ne i64 %is_small, 0
  br i1 %stays, label %alone, label %shared
alone:
  %alone_status = call i64 @run_part(ptr %tag, ptr %args, i64 0, i64 %units)
  br label %judge
shared:
  %is_untimed = icmp eq ptr %timing, null
  br i1 %is_untimed, label %untimed, label %timed
untimed:
  %untimed_status = call i64 @run_all(ptr %tag, ptr %args, i64 %units, i64 %work)
  br label %judge
timed:
  %timed_status = call i64 @sharing_run(ptr %timing, ptr %tag, ptr %args, i64 %units, i64 %work)
  br label %judge
judge:
  %status = phi i64 [%alone_status, %alone], [%untimed_status, %untimed], [%timed_status, %timed]
  %fault = mul i64 %status, %may_fault
  %faulted = icmp ne i64 %fault, 0
  br i1 %faulted, label %done, label %look
done:
  %result = phi i64 [0, %look], [1, %judge]
  ret i64 %result
}
