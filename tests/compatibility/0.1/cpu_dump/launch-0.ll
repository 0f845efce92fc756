; braze-kernel 8c8ade2bf199cfea900b6cb12135237a
; ModuleID = 'braze_pointwise'
source_filename = "braze_pointwise"
target datalayout = "e-m:e-p270:32:32-p271:32:32-p272:64:64-i64:64-i128:128-f80:128-n8:16:32:64-S128"
target triple = "x86_64-pc-linux-gnu"

; Function Attrs: nounwind sanitize_thread
define void @braze_pointwise(ptr %arguments, i64 %first_task, i64 %end_task) #0 {
entry:
  %0 = getelementptr inbounds i8, ptr %arguments, i64 32
  %size_multiplier = load i64, ptr %0, align 4
  %1 = getelementptr inbounds i8, ptr %arguments, i64 40
  %size_shift = load i64, ptr %1, align 4
  %2 = getelementptr inbounds i8, ptr %arguments, i64 48
  %size = load i64, ptr %2, align 4
  %3 = getelementptr inbounds i8, ptr %arguments, i64 56
  %M = load i64, ptr %3, align 4
  %4 = getelementptr inbounds i8, ptr %arguments, i64 64
  %x_stride0 = load i64, ptr %4, align 4
  %.splatinsert = insertelement <2 x i64> poison, i64 %x_stride0, i64 0
  %.splat = shufflevector <2 x i64> %.splatinsert, <2 x i64> poison, <2 x i32> zeroinitializer
  %5 = mul nuw nsw <2 x i64> %.splat, <i64 0, i64 1>
  %x = load ptr, ptr %arguments, align 8
  %6 = getelementptr inbounds i8, ptr %arguments, i64 72
  %t = load float, ptr %6, align 4
  %7 = getelementptr inbounds i8, ptr %arguments, i64 80
  %K = load i64, ptr %7, align 4
  %8 = sitofp i64 %K to float
  %9 = getelementptr inbounds i8, ptr %arguments, i64 88
  %"other/0_stride1" = load i64, ptr %9, align 4
  %10 = getelementptr inbounds i8, ptr %arguments, i64 8
  %"other/0" = load ptr, ptr %10, align 8
  %11 = getelementptr inbounds i8, ptr %arguments, i64 16
  %y = load ptr, ptr %11, align 8
  %12 = getelementptr inbounds i8, ptr %arguments, i64 24
  %sub = load ptr, ptr %12, align 8
  %13 = getelementptr inbounds i8, ptr %arguments, i64 96
  %N = load i64, ptr %13, align 4
  %.splatinsert1 = insertelement <2 x i64> poison, i64 %N, i64 0
  %.splat2 = shufflevector <2 x i64> %.splatinsert1, <2 x i64> poison, <2 x i32> zeroinitializer
  %14 = mul nuw nsw <2 x i64> %.splat2, <i64 0, i64 1>
  %15 = icmp slt i64 %first_task, %end_task
  br i1 %15, label %loop, label %done

loop:                                             ; preds = %join, %entry
  %task = phi i64 [ %first_task, %entry ], [ %85, %join ]
  %16 = zext i64 %size_multiplier to i128
  %17 = zext i64 %task to i128
  %18 = mul nuw i128 %17, %16
  %19 = lshr i128 %18, 64
  %20 = trunc nuw i128 %19 to i64
  %21 = add i64 %task, %20
  %i0 = lshr i64 %21, %size_shift
  %22 = mul nsw i64 %i0, %size
  %23 = sub nsw i64 %task, %22
  %24 = shl nsw i64 %23, 12
  %25 = add nsw i64 %24, 4096
  %26 = call i64 @llvm.smin.i64(i64 %25, i64 %M)
  %i1 = and i64 %26, -2
  %27 = mul nsw i64 %i0, %"other/0_stride1"
  %28 = mul nsw i64 %i0, %M
  %29 = icmp slt i64 %24, %i1
  br i1 %29, label %loop3, label %done4

loop3:                                            ; preds = %loop3, %loop
  %i = phi i64 [ %24, %loop ], [ %56, %loop3 ]
  %30 = mul nsw i64 %i, %x_stride0
  %31 = getelementptr float, ptr %x, i64 %i0
  %32 = getelementptr float, ptr %31, i64 %30
  %33 = extractelement <2 x i64> %5, i64 0
  %34 = getelementptr float, ptr %32, i64 %33
  %35 = load float, ptr %34, align 4
  %36 = insertelement <2 x float> poison, float %35, i64 0
  %37 = extractelement <2 x i64> %5, i64 1
  %38 = getelementptr float, ptr %32, i64 %37
  %39 = load float, ptr %38, align 4
  %x_value = insertelement <2 x float> %36, float %39, i64 1
  %.splatinsert7 = insertelement <2 x float> poison, float %t, i64 0
  %.splat8 = shufflevector <2 x float> %.splatinsert7, <2 x float> poison, <2 x i32> zeroinitializer
  %40 = fmul <2 x float> %x_value, %.splat8
  %.splatinsert9 = insertelement <2 x float> poison, float %8, i64 0
  %.splat10 = shufflevector <2 x float> %.splatinsert9, <2 x float> poison, <2 x i32> zeroinitializer
  %41 = fadd <2 x float> %40, %.splat10
  %42 = getelementptr float, ptr %"other/0", i64 %27
  %43 = getelementptr float, ptr %42, i64 %i
  %"other/0_value" = load <2 x float>, ptr %43, align 4
  %44 = fsub <2 x float> %x_value, %"other/0_value"
  %45 = getelementptr float, ptr %y, i64 %28
  %46 = getelementptr float, ptr %45, i64 %i
  store <2 x float> %41, ptr %46, align 4
  %47 = mul nsw i64 %i, %N
  %48 = getelementptr float, ptr %sub, i64 %i0
  %49 = getelementptr float, ptr %48, i64 %47
  %50 = extractelement <2 x i64> %14, i64 0
  %51 = getelementptr float, ptr %49, i64 %50
  %52 = extractelement <2 x float> %44, i64 0
  store float %52, ptr %51, align 4
  %53 = extractelement <2 x i64> %14, i64 1
  %54 = getelementptr float, ptr %49, i64 %53
  %55 = extractelement <2 x float> %44, i64 1
  store float %55, ptr %54, align 4
  %56 = add nsw i64 %i, 2
  %57 = icmp slt i64 %56, %i1
  br i1 %57, label %loop3, label %done4

done4:                                            ; preds = %loop3, %loop
  %.not = icmp eq i64 %i1, %26
  br i1 %.not, label %join, label %then

then:                                             ; preds = %done4
  %58 = add nsw i64 %M, -2
  %i113 = call i64 @llvm.smin.i64(i64 %i1, i64 %58)
  %59 = mul nsw i64 %i113, %x_stride0
  %60 = getelementptr float, ptr %x, i64 %i0
  %61 = getelementptr float, ptr %60, i64 %59
  %62 = extractelement <2 x i64> %5, i64 0
  %63 = getelementptr float, ptr %61, i64 %62
  %64 = load float, ptr %63, align 4
  %65 = insertelement <2 x float> poison, float %64, i64 0
  %66 = extractelement <2 x i64> %5, i64 1
  %67 = getelementptr float, ptr %61, i64 %66
  %68 = load float, ptr %67, align 4
  %x_value16 = insertelement <2 x float> %65, float %68, i64 1
  %.splatinsert17 = insertelement <2 x float> poison, float %t, i64 0
  %.splat18 = shufflevector <2 x float> %.splatinsert17, <2 x float> poison, <2 x i32> zeroinitializer
  %69 = fmul <2 x float> %x_value16, %.splat18
  %.splatinsert19 = insertelement <2 x float> poison, float %8, i64 0
  %.splat20 = shufflevector <2 x float> %.splatinsert19, <2 x float> poison, <2 x i32> zeroinitializer
  %70 = fadd <2 x float> %69, %.splat20
  %71 = getelementptr float, ptr %"other/0", i64 %27
  %72 = getelementptr float, ptr %71, i64 %i113
  %"other/0_value21" = load <2 x float>, ptr %72, align 4
  %73 = fsub <2 x float> %x_value16, %"other/0_value21"
  %74 = getelementptr float, ptr %y, i64 %28
  %75 = getelementptr float, ptr %74, i64 %i113
  store <2 x float> %70, ptr %75, align 4
  %76 = mul nsw i64 %i113, %N
  %77 = getelementptr float, ptr %sub, i64 %i0
  %78 = getelementptr float, ptr %77, i64 %76
  %79 = extractelement <2 x i64> %14, i64 0
  %80 = getelementptr float, ptr %78, i64 %79
  %81 = extractelement <2 x float> %73, i64 0
  store float %81, ptr %80, align 4
  %82 = extractelement <2 x i64> %14, i64 1
  %83 = getelementptr float, ptr %78, i64 %82
  %84 = extractelement <2 x float> %73, i64 1
  store float %84, ptr %83, align 4
  br label %join

join:                                             ; preds = %done4, %then
  %85 = add nsw i64 %task, 1
  %86 = icmp slt i64 %85, %end_task
  br i1 %86, label %loop, label %done

done:                                             ; preds = %join, %entry
  ret void
}

; Function Attrs: nocallback nofree nosync nounwind speculatable willreturn memory(none)
declare i64 @llvm.smin.i64(i64, i64) #1

attributes #0 = { nounwind sanitize_thread "probe-stack"="inline-asm" }
attributes #1 = { nocallback nofree nosync nounwind speculatable willreturn memory(none) }
